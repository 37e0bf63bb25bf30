from batchcode.cli.main import run

run()
