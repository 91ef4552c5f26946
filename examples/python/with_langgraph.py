"""A LangGraph graph in which a researcher hands its report to a writer, which expands what it needs.

pip install langgraph langchain langchain-anthropic
python examples/python/with_langgraph.py anthropic:claude-sonnet-4-5 'Why did the nightly build fail?'
"""

import sys

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from pipeyard import Fault, Yard


class State(MessagesState):
    question: str
    report: str


def answer(question: str, researcher: BaseChatModel, writer: BaseChatModel) -> str:
    with Yard() as yard:

        def expand(ref: str, search: str = "", lines: str = "") -> str:
            """Fetch from the original of a handoff the lines that hold `search`, or lines such as 10-40."""
            try:
                return yard.expand(ref, search=search, lines=lines)
            except Fault as fault:
                return str(fault)  # it names the fix, so the model can try again

        def research(state: State) -> dict[str, object]:
            return {"report": researcher.invoke(f"Report all that bears on this: {state['question']}").text}

        def hand_off(state: State) -> dict[str, object]:
            handed = yard.handoff(state["report"], sender="researcher", focus=state["question"], budget=2000)
            prompt = f"{state['question']}\n\nFrom the researcher (the original is ref {handed.ref}):\n{handed.text}"
            return {"messages": [HumanMessage(prompt)]}

        def write(state: State) -> dict[str, object]:
            return {"messages": [writer.bind_tools([expand]).invoke(state["messages"])]}

        graph = StateGraph(State).add_sequence([research, hand_off, write])
        graph.add_node("tools", ToolNode([expand]))
        graph.add_edge(START, "research")
        graph.add_conditional_edges("write", tools_condition)
        graph.add_edge("tools", "write")
        return graph.compile().invoke({"question": question})["messages"][-1].text


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} MODEL QUESTION")
    from langchain.chat_models import init_chat_model

    model = init_chat_model(sys.argv[1])
    print(answer(sys.argv[2], model, model))
