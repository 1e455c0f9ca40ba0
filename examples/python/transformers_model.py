"""Has a model that runs in transformers answer from the rules, with its sources.

pip install torch torchvision transformers
python examples/python/transformers_model.py examples/assets/rules "What is the speed limit in town?"
"""

import argparse

import roadvqa
from transformers import pipeline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs")
    parser.add_argument("question")
    parser.add_argument("--image", action="append", default=[])
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    args = parser.parse_args()
    generate = pipeline("image-text-to-text", model=args.model)

    def model(prompt: roadvqa.Prompt) -> str:
        [reply] = generate(text=prompt.messages, max_new_tokens=prompt.max_tokens, return_full_text=False)
        return str(reply["generated_text"])

    answer = roadvqa.Assistant(docs=args.docs, model=model, name=args.model).ask(args.question, images=args.image)
    print(answer)
    for passage in answer.passages:
        if passage.cited:
            print(f"  {passage.document}: {passage.heading}")


if __name__ == "__main__":
    main()
