"""Runs batch scripts that are written in Python, Lua, JavaScript or TypeScript."""
