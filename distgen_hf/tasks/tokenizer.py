"""A task's vocabulary as a stock transformers tokenizer."""

from collections.abc import Sequence

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from .grammar import CONTROL_TOKENS
from .task import BOS, MASK, PAD


def build_tokenizer(vocabulary: Sequence[str]) -> PreTrainedTokenizerFast:
    """Tokens are separated by spaces. Nothing is added: a row's text spells its own `<bos>`, so text and ids agree."""
    core = Tokenizer(models.WordLevel({token: i for i, token in enumerate(vocabulary)}))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    is_stream = tuple(vocabulary[-len(CONTROL_TOKENS) :]) == CONTROL_TOKENS
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token=BOS if BOS in vocabulary else None,
        eos_token="R" if is_stream else None,  # it ends every answer, and lm-evaluation-harness needs a BOS or an EOS
        pad_token=PAD if PAD in vocabulary else None,
        mask_token=MASK if MASK in vocabulary else None,
        padding_side="left",
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
    )
