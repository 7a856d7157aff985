"""Streams a model's answer to a question: python chat.py [MODEL [QUESTION]]"""

import sys

from suri import Llama


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    question: str = "What is the capital of France?",
) -> None:
    with Llama(model) as llm:
        messages = [{"role": "user", "content": question}]
        for chunk in llm.create_chat_completion(messages, max_tokens=128, stream=True):
            print(chunk["choices"][0]["delta"].get("content", ""), end="", flush=True)
    print()


if __name__ == "__main__":
    main(*sys.argv[1:])
