"""Two Pydantic AI agents: a researcher hands its report to a writer, which expands what it needs.

pip install pydantic-ai
python examples/python/with_pydantic_ai.py anthropic:claude-sonnet-4-5 'Why did the nightly build fail?'
"""

import asyncio
import sys

from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models import Model

from pipeyard import AsyncYard, Fault


async def answer(question: str, researcher: Model | str, writer: Model | str) -> str:
    async with AsyncYard() as yard:

        async def expand(ref: str, search: str = "", lines: str = "") -> str:
            """Fetch from the original of a handoff the lines that hold `search`, or lines such as 10-40."""
            try:
                return await yard.expand(ref, search=search, lines=lines)
            except Fault as fault:
                raise ModelRetry(str(fault)) from None  # it names the fix

        report = await Agent(researcher).run(f"Report all that bears on this: {question}")
        handed = await yard.handoff(report.output, sender="researcher", focus=question, budget=2000)
        prompt = f"{question}\n\nFrom the researcher (the original is ref {handed.ref}):\n{handed.text}"
        return (await Agent(writer, tools=[expand]).run(prompt)).output


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} MODEL QUESTION")
    print(asyncio.run(answer(sys.argv[2], sys.argv[1], sys.argv[1])))
