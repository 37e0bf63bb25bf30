"""usage: peers.py openai|openai-agents PORT TASKS PARALLEL

The floor's work and tools on OpenAI's two libraries. Each run imports only the one that it measures.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable

import floor
from openai import AsyncOpenAI

Runner = Callable[[int], Awaitable[str]]


def sdk_loop(client: AsyncOpenAI) -> Runner:
    """A hand-written tool loop that saves nothing."""

    async def run(number: int) -> str:
        messages = [{"role": "user", "content": floor.PROMPT.format(number)}]
        while True:
            text, calls = "", {}
            request = {"model": "m", "messages": messages, "tools": floor.SCHEMAS, "stream": True}
            async for chunk in await client.chat.completions.create(**request):
                for choice in chunk.choices:
                    text += choice.delta.content or ""
                    for part in choice.delta.tool_calls or ():
                        if part.index not in calls:
                            function = {"name": part.function.name, "arguments": ""}
                            calls[part.index] = {"id": part.id, "type": "function", "function": function}
                        calls[part.index]["function"]["arguments"] += part.function.arguments or ""
            if not calls:
                return text
            messages += floor.carry_out(text, list(calls.values()))

    return run


def agents_sdk(client: AsyncOpenAI) -> Runner:
    """A SQLite session for each task, all in one file, with tracing off."""
    import agents

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel(model="m", openai_client=client)
    tools = [agents.function_tool(tool) for tool in floor.TOOLS.values()]
    agent = agents.Agent(name="worker", model=model, tools=tools)

    async def run(number: int) -> str:
        session = agents.SQLiteSession(f"task-{number}", "sessions.db")
        try:
            result = agents.Runner.run_streamed(agent, floor.PROMPT.format(number), session=session)
            async for _ in result.stream_events():
                pass
            return result.final_output
        finally:
            session.close()

    return run


async def main(peer: str, port: int, tasks: int, parallel: int) -> None:
    client = AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
    run = {"openai": sdk_loop, "openai-agents": agents_sdk}[peer](client)
    gate = asyncio.Semaphore(parallel)

    async def gated(number: int) -> str:
        async with gate:
            return await run(number)

    print(*await asyncio.gather(*map(gated, range(tasks))), sep="\n")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
