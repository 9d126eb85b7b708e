import json

import pytest
from support import ROOT

from eval_harness.backends.grading import grade
from eval_harness.metrics.f1 import token_f1

NUMBERS, WORDS = ("4821", ["4821", "1234", "9999"]), ("river stone", ["oak tree", "river stone"])
ANALYSIS = "<|channel|>analysis<|message|>oak tree?"
PROMPT = "Remember the codes in these notes. Code apple = river stone. What is code apple?"
ON_EITHER_ROUTE = [
    (NUMBERS, " 4821.", True),
    (NUMBERS, "<think>1234?</think>\n\n4821", True),
    (NUMBERS, "1234, no</think> 4821", True),
    (NUMBERS, "[THINK]1234[/THINK]4821", True),
    (NUMBERS, "4821\u0964 ", True),
    (NUMBERS, "4821\uff01", True),
    (NUMBERS, "\u7b54\u6848\u662f4821\u3002", True),
    (NUMBERS, "148210", False),
    (NUMBERS, "48210", False),
    (NUMBERS, "4821.5", False),
    (NUMBERS, "It is -4821.", False),
    (NUMBERS, "4821, 1234, 9999", False),
    (NUMBERS, "4821\n1234\n9999", False),
    (NUMBERS, "The code for owl is 4821. The code for owl is", False),
    (NUMBERS, "", False),
    (NUMBERS, "<think>4821</think> 1234", False),
    (NUMBERS, "<think>It is 4821", None),
    (NUMBERS, "[THINK]It is 4821", None),
    (("4821", []), "4821\n7713\n9055", False),
    (("4821", []), "7713\n9055\n4821", False),
    (("4821", []), "7713, 9055, 4821", False),
    (WORDS, f"{ANALYSIS}<|end|><|start|>assistant<|channel|>final<|message|>river stone<|return|>", True),
    (WORDS, "analysisThe oak tree?assistantfinalriver stone", True),
    (WORDS, ANALYSIS, None),
    (WORDS, "<|channel>thought\noak tree<channel|>river stone", True),
    (WORDS, "**river stone**", True),
    (WORDS, "The code is river stone.", True),
    (WORDS, 'The code is "**river stone**".', True),
    (WORDS, "Sure! The code is:\n\nriver stone", True),
    (WORDS, "river stone is the code.", True),
    (WORDS, "The code is river stone or oak tree.", False),
    (WORDS, "The code is river stone. Or is it oak tree?", False),
    (WORDS, "**river stone**, **oak tree**", False),
    (WORDS, "The code is not river stone.", False),
    (WORDS, "river stone is not the code.", False),
    (WORDS, "I don't think it is river stone.", False),
    (WORDS, "dog cat river stone", False),
    (WORDS, "```text\nriver stone\n```", True),
    (WORDS, "\\boxed{river stone}", True),
    (WORDS, "- \u2018river stone\u2019 (from the notes)", True),
    (("Wales", []), "New South Wales", False),
    (("Paris", []), "In Paris.", True),
    (("barley", []), "The mill grinds barley.", True),
    (("river, stone", []), "```python\nmill(data, river, stone)\n```", True),
    (WORDS, "river stones", False),
    (WORDS, "river stone cat", False),
    (WORDS, "cat river stone", False),
    (WORDS, "Remember the codes in these notes. Code apple = river stone.", False),
]


@pytest.mark.parametrize("is_reply", [False, True])
@pytest.mark.parametrize(("case", "output", "verdict"), ON_EITHER_ROUTE)
def test_one_answer_is_parsed(case, output, verdict, is_reply):
    assert grade(output, *case, question="What does the mill grind?", prompt=PROMPT, is_reply=is_reply) is verdict


@pytest.mark.parametrize(
    ("output", "continued", "replied"),
    [
        ("river stone.\nCode pear = oak tree.", True, False),
        ("River stone.", False, True),
        ("river, and stone", False, True),
    ],
)
def test_a_reply_is_read_whole_and_more_loosely(output, continued, replied):
    assert (grade(output, *WORDS), grade(output, *WORDS, is_reply=True)) == (continued, replied)


@pytest.mark.parametrize(("name", "right"), [("first", 39), ("second", 33)])
def test_replies_that_a_model_wrote_and_labelled_without_seeing_the_grader(name, right):
    cases = json.loads((ROOT / f"tests/data/replies_{name}.json").read_text("utf-8"))
    verdicts = [grade(each["reply"], each["answer"], question=each["question"], is_reply=True) for each in cases]
    assert sum(verdict is each["right"] for verdict, each in zip(verdicts, cases, strict=True)) >= right


@pytest.mark.parametrize(
    ("prediction", "f1"),
    [("The Denver Broncos.", 1), ("Denver", 2 / 3), ("Broncos of Denver\nDenver", 0.8), ("", 0), ("the Panthers", 0)],
)
def test_token_f1_is_squads(prediction, f1):
    assert token_f1(prediction, ["Denver Broncos", "Colorado"]) == pytest.approx(f1)
