"""What each column of each file means. The manual's reference is made from this, and a test finds any that is missing.

A key names one column, or several of one kind with spaces between them. A table's title starts with its file's name.
"""

LABELS = {  # Any table may have these.
    "run": "The name of one run of a study, which is also its folder under runs.",
    "variant": "The name of a set of changed settings in a study or a probe. A probe's unchanged one is `base`.",
    "task": "The task that the run was tested on. Each swept setting has a column too, with a dot in its name.",
    "encoding": "The positional encoding of the run's model.",
    "positions": "How the run's tokens were numbered for its encoding, such as `sequential`.",
    "seed": "The random seed of the run's first weights and training rows.",
    "model": "The model that was probed, by the name that it was given under.",
    "probe": "The kind of recall test that the model was given, such as `key_value`.",
    "context_length": "The number of tokens in each row.",
    "condition": "Which of the conditions of `explain` the row was asked under, such as `alone` or `far`.",
    "distance": "The number of tokens between the source and its query.",
    "length": "The length of a length task's input, or of the row in a search over lengths.",
    "exact_match": "The share of answers that are right. A task's answer must be right in every token, and a probe's "
    "reply must hold the answer as whole words, and no other candidate.",
    "token_accuracy": "The share of answer tokens that are right, when the earlier ones are given.",
    "logprob": "The log-probability of the right answer, summed over its tokens. A server gives none for a miss.",
    "f1": "With `--data`, the overlap of the reply's words with the best listed answer, as SQuAD's F1.",
    "first_token": "In a stream task, the share of answers whose first token is right. That needs the source.",
    "induction_accuracy": "In a stream task, the token accuracy of a rule that never looks for the source. It finds "
    "the last earlier occurrence of the previous token, and takes the next symbol that could be pasted.",
}
_SCORE_INTERVAL = {"ci_low ci_high": "The ends of the 95% interval of the exact match."}
_RESULTS = {
    "n": "The number of answers that were scored at this distance or length.",
    **_SCORE_INTERVAL,
    "in_band": "Whether training had this distance or length. In a probe, whether the records of `--audit` have it.",
    "held_out": "Whether this distance was neither trained on nor used to choose settings, by `eval.tuned_on`.",
    "blind_exact_match": "In a length task, the exact match of a predictor that ignores its input.",
    "blind_token_accuracy": "In a length task, the token accuracy of a predictor that ignores its input.",
    "unfinished": "How many replies ran out of room before they gave the answer, and so were not scored.",
    "ambiguous": "How many replies hold both the answer and another candidate. They count as not right.",
    "phase": "In `locate`, why this distance or length was tested. It is an end of the searched range, or lies just "
    "before or after the edge, which is where recall breaks.",
    "over_limit": "In `locate`, how many of the rows at this point a server refused or cut.",
}
_STUDY = {
    "status": "Whether the run is `done`, has `failed` or is still `pending`.",
    "error": "Why the run failed. It is empty otherwise.",
    "band": "The distances or lengths that the run was trained on.",
    "in_band": "The mean score over the tested distances that training had.",
    "out_of_band": "The mean score over the tested distances that training did not have. It depends on which were "
    "tested, so compare it only between runs with the same ones.",
    "below_band": "The mean score over the tested distances that are nearer than all of training's.",
    "above_band": "The mean score over the tested distances that are farther than all of training's.",
    "worst": "The lowest score at any tested distance or length.",
    "worst_distance worst_length": "The distance, or the length, at which the score is lowest.",
    "ratio": "The mean score at distances that training did not have, divided by that at distances which it had. Near "
    "1, a model generalizes fully.",
    "reach_low reach_high": "The ends of the unbroken span of tested distances, around the trained ones, that score "
    "0.9 or more. Of several such spans, it is the one with the most trained distances.",
    "learned_band": "Whether the run scores at least 0.9 at the distances that it was trained on, in rows as long as "
    "the tests'.",
    "floor": "The exact match when the source is removed, which is what guessing scores. In a study it is the higher "
    "of a near and a far distance. An explanation measures it once, under the condition `far`.",
    "source_blind": "The exact match of the best predictor that does not read the row at all.",
    "validation": "The score on validation rows, which are like the training rows but not among them. A study's "
    "`select` takes the swept value that scores best on them.",
    "validation_logprob": "The mean log-probability of the right answers on the validation rows. If two values of a "
    "swept setting have the same validation score, `select` takes the one with more of this.",
    "selected": "Whether this run has the best value of the setting that the study's `select` tunes, such as the "
    "learning rate.",
    "tuned_on": "The test distances whose scores the study's author saw while choosing its settings, as declared in "
    "`eval.tuned_on`. Scores at those are not held out.",
    "held_out": "The mean score over the tested distances that were neither trained on nor used to choose settings.",
    "held_out_worst": "The lowest score at any tested distance that was neither trained on nor used to choose "
    "settings.",
    "seconds": "How many seconds the run's training and testing took.",
    "ms_per_step": "How many milliseconds one training step took, on average.",
    "wording": "For a pretrained model, whether the tested wording was also trained on.",
    "plain_loss": "For a pretrained model, its loss on plain text in nats a token, which shows harm from tuning.",
    "loss": "A language model's loss on the held-out documents in nats a token, in rows of the trained length.",
    "perplexity": "The exponential of a language model's held-out loss.",
    "loss_rise": "A language model's loss at `last_position`, minus that at the last position within the trained "
    "length, on the same tokens.",
    "last_position": "The farthest position in a row at which a language model's loss was measured.",
    "score": "In a length task, the mean token accuracy over the tested lengths that training did not have.",
    "blind_score": "In a length task, the `score` of a predictor that ignores its input.",
    "level": "A length task's place in Chomsky's hierarchy, such as regular.",
    "measure": "The kind of score in the columns `in_band`, `out_of_band` and `worst` of a stream task, which is "
    "token accuracy and not exact match.",
    "summed_accuracy": "In the tasks `stream_copy` and `stream_selective_copy`, token accuracy summed over the "
    "distances 1 to 120, so at most 120. Their paper ranks runs by it.",
    "summed_above_band": "The part of `summed_accuracy` that is of distances beyond the trained ones.",
    "p_ratio": "Token accuracy summed over distances beyond the trained ones, divided by its sum over the trained "
    "ones. The paper on the stream tasks calls it P.",
    "summed_first_token": "In a stream task, the accuracy of first tokens summed over the distances 1 to 120.",
    "summed_first_token_above_band": "The part of `summed_first_token` that is of distances beyond the trained ones.",
    "first_token_p_ratio": "The same ratio as `p_ratio`, for the accuracy of each answer's first token.",
    "first_token_in_band first_token_out_of_band": "In a stream task, the mean of `first_token` inside and outside "
    "the band.",
    "exact_match_in_band exact_match_out_of_band": "In a stream task, the mean exact match inside and outside the "
    "band.",
    "induction_accuracy_in_band induction_accuracy_out_of_band": "In a stream task, the mean of `induction_accuracy` "
    "inside and outside the band.",
}
_PROBE = {
    "verdict": "Whether recall falls with distance: `drop`, `no_drop`, `unclear`, or `no_signal` if the model is no "
    "better than guessing.",
    "shape": "How the score goes with distance. It `falls`, `dips`, `rises`, is `flat`, or that is `unclear`.",
    "mean": "The mean exact match over the tested distances, apart from those listed in `exposed`.",
    "ci_low ci_high": "The ends of the 95% interval of `mean`.",
    "chance": "The score of picking one of the row's look-alike values at random.",
    "floor_logprob": "The mean log-probability of the answers when their source is removed.",
    "signal": "Whether `mean` is detectably above both `floor`, the score with the asked fact removed, and `chance`, "
    "that of picking any look-alike.",
    "near": "The exact match at the smallest tested distance that is not listed in `exposed`.",
    "near_distance": "The smallest tested distance that is not listed in `exposed`.",
    "holds_to": "The last distance before a drop, or with `no_drop` the largest tested. It is empty otherwise.",
    "p_value": "How often a curve that does not depend on distance would show as large a fall by chance.",
    "drop_from drop_to": "The first and the last distance of the stretch in which recall has dropped.",
    "before_drop": "The mean exact match over the distances that are nearer than the drop.",
    "in_drop": "The mean exact match over the distances of the drop.",
    "after_drop": "The mean exact match beyond the drop, if recall detectably recovers there.",
    "drop_low drop_high": "The ends of the 95% interval of the drop's size, which is `before_drop` minus `in_drop`.",
    "borderline": "Whether the test finds a drop although the interval of its size includes 0.",
    "missed_far_half": "If no drop was found, the largest one over the farther half of the distances that is not "
    "ruled out. A negative one is a rise.",
    "missed_at_one": "If no drop was found, the largest one at any single distance that is not ruled out.",
    "examples_needed": "If the verdict is `unclear`, about how many examples at each distance would settle it.",
    "rise_p_value": "How often a curve that does not depend on distance would show as large a rise by chance.",
    "rise_from rise_to": "The first and the last distance of a stretch in which recall is better than nearer by.",
    "before_rise": "The mean exact match over the distances that are nearer than the rise.",
    "in_rise": "The mean exact match over the distances of the rise.",
    "slot_spread": "How much the score depends on whether the asked fact comes early or late among its look-alikes. "
    "It is a standard deviation, with sampling noise taken out.",
    "distance_spread": "How much the score depends on the distance. It is a standard deviation, with sampling noise "
    "taken out.",
    "matters_more": "Whether the score depends more on the `distance`, or on the `slot`, which is the asked fact's "
    "rank among its look-alikes. It may also be `neither` or `unclear`.",
    "exposed": "The tested distances that are so near or so far that not all look-alikes fit around the asked fact. A "
    "model could find it there by its place alone. They count toward no verdict.",
    "prompt": "The form in which the model was asked, such as plain text or a chat.",
    "layout": "Where the facts lay in each row, as `--layout` sets it.",
    "anchor": "Whether the query or the source stayed in place as the distance changed.",
    "filler": "The text that filled each row around its facts.",
    "shots": "The number of worked examples that opened each row.",
    "decoys": "The number of look-alike facts that competed with the asked one.",
    "window": "The size of the model's sliding attention window in tokens, if it has one.",
    "rows": "The number of rows that were planned for this curve.",
    "scored": "The number of rows that have a score so far.",
    "unverified": "How many rows were scored although the server gave no count that shows it read the whole prompt.",
    "unfinished": "How many of the curve's replies ran out of room before their answer, and were not scored.",
    "prompt_tokens": "The prompt tokens of all of the curve's requests, as the server counted them.",
    "cached_tokens": "How many of the prompt tokens of the curve's requests the server took from its cache.",
    "completion_tokens": "The tokens that the server generated for all of the curve's requests.",
    "approximate": "Whether distances were counted with another tokenizer than the served model's own, so that they "
    "are only approximate.",
    "count_error": "The median relative error of distgen's count of a prompt's tokens, against the server's own count.",
    "count_error_low count_error_high": "The lowest and the highest relative error of distgen's count of a prompt's "
    "tokens, against the server's own count.",
}
_SEARCH = {
    "verdict": "Whether recall breaks within the searched range: `edge`, `no_edge` or `unclear`.",
    "edge": "The first distance or length at which recall has fallen, if the verdict is `edge`.",
    "edge_low edge_high": "The ends of the interval that holds the distance or length at which recall breaks.",
    "cause": "What makes the edge: the model's `recall`, or a server's `limit` on the length of a row.",
    "near_end far_end": "The exact match of fresh examples at the start and at the end of the searched range.",
    "before_edge after_edge": "The exact match of fresh examples just before and just after the likeliest edge.",
    "near_end_at before_edge_at after_edge_at far_end_at": "The distances or lengths at which the scores `near_end`, "
    "`before_edge`, `after_edge` and `far_end` were measured.",
    "largest_fall": "The largest fall between the ends of the searched range that is not ruled out.",
    "over_limit": "How many rows of the whole search a server refused or cut.",
    "unscored": "How many rows of the search could not be scored.",
}
_ITEMS = {
    "example": "The number of the example. It has the same facts at every distance and in every variant.",
    "context_id": "The number of the context that this row was asked in, which other rows may share.",
    "block": "The number of the block that the source lies in. A block is a run of look-alike facts that stand side "
    "by side in the context.",
    "group": "For your own records, the number of the article or other group that the record belongs to.",
    "slot": "The source's place among its decoys, from 1 for the earliest.",
    "control": "Whether the source was removed from this row, to measure the floor.",
    "exposed": "Whether the asked fact lies so near an end of the row that not all look-alikes fit around it. A model "
    "could then find it by its place alone, so the row counts toward no verdict.",
    "status": "It is `ok`; `unverified`, which is scored though the server may have cut the prompt; `unfinished`, "
    "whose reply ran out of room; `over_limit`, which a server refused or cut in a search over the length; or "
    "`error`, which the next command tries again.",
    "error": "Why the row could not be scored.",
    "answer": "The right answer.",
    "answer_tokens": "The number of tokens in the right answer.",
    "prediction": "The model's answer. If it ends in an ellipsis, it was wrong and was not decoded to its end.",
    "output": "A server's whole reply.",
    "mistake": "The kind of wrong answer. `decoy` is the whole answer to another source. `ambiguous` holds both the "
    "right answer and another candidate. `partial` has a word of the right answer, or starts with the first half of "
    "that answer. In a study of symbols it means that the first token is right. The rest are `other`.",
    "decoy": "If the model gave a decoy's value, whether that decoy is `nearer` to the query than the source, or "
    "`farther`.",
    "decoy_distance": "The distance of the decoy whose value the model gave.",
    "turns_between": "In a conversation, the whole turns between the source's turn and the question. A turn is a "
    "message of the user with all that answers it.",
    "real_between": "In a conversation with your own filler, how many tokens of the distance are that filler's. The "
    "rest are facts, and generated turns that make up the count.",
    "kept": "With `--compact`, whether the compacted messages still hold the answer.",
    "phase": "In `locate`, the stage of the search that asked this row: testing the ends of the range, narrowing in "
    "on the edge, or confirming it.",
    "turn": "In `locate`, the place of this row's example in the order in which examples are drawn.",
    "reply_room": "If a server refused or cut this row in a search over lengths, how many tokens its request asked "
    "the server to generate.",
    "record_sha256": "A hash of your record's content, by which `compare` pairs it.",
    "sent_tokens": "The number of tokens in this row's prompt, as distgen counts them.",
    "prompt_tokens": "The number of tokens in this row's prompt, as the server counted them.",
    "cached_tokens": "How many of this row's prompt tokens the server took from its cache.",
    "completion_tokens": "The number of tokens that the server generated for this row.",
    "input_ids": "With `--save-inputs`, the token ids of the row.",
    "source_span query_span answer_span": "With `--save-inputs`, where the source, the query and the answer lie in "
    "`input_ids`, each as its start and the place after its end.",
    "messages": "With `--save-inputs`, the conversation that the prompt was rendered from, in OpenAI's schema.",
    "tools": "With `--save-inputs`, the definitions of the tools in this row's conversation.",
}
_COMPARISON = {
    "a b": "The names of the baseline, A, and of the results that are compared with it, B.",
    "a_score b_score": "The exact match of the baseline, A, and of the results that are compared with it, B. The row "
    "with no distance is of the whole curve.",
    "n": "The number of items that both sides answered.",
    "difference": "The exact match of the compared results, B, minus that of the baseline, A.",
    "ci_low ci_high": "The ends of the 95% interval of `difference`.",
    "gained": "How many answers are wrong in the baseline, A, and right in the compared results, B.",
    "lost": "How many answers are right in the baseline, A, and wrong in the compared results, B.",
    "a_slope b_slope": "Each side's mean score over the farther half of the distances, minus that over the nearer.",
    "slope_change": "How much more the change gains at far distances than at near ones, which is `b_slope` minus "
    "`a_slope`. It is 0 for a gain that is the same at every distance.",
    "slope_low slope_high": "The ends of the 95% interval of `slope_change`.",
    "verdict": "In a probe's own table, B is `better` or `worse` by that row's interval, or there is `no detectable "
    "difference`.",
    "seeds": "For trained models, the number of seeds of the side that has fewer.",
}
_HEAD = {"layer head": "Which attention head this is. Both numbers count from 0."}
_RECORD = {
    "record": "Which of your own records this line is about, by its place in the data that was audited, counted from 0."
}

MEANINGS = {
    "results.csv": _RESULTS,
    "summary.csv of a study": _STUDY,
    "summary.csv of a probe": _PROBE,
    "summary.csv of locate": _SEARCH,
    "items.jsonl": _ITEMS,
    "training.csv": {
        "step": "The number of optimizer steps that the run had taken.",
        "loss": "The loss per answer token on the training rows, before the model learned from them.",
    },
    "progress.csv": {
        "step": "The training step after which `eval.every` scored this point.",
        "n": "The number of answers that were scored at this step and distance.",
        **_SCORE_INTERVAL,
    },
    "positions.csv": {
        "position": "The length of the rows in whose second half a language model's loss was measured.",
        "loss": "A language model's loss on held-out text at this row's `position`, in nats a token. Every position "
        "scores the same tokens.",
    },
    "compare.csv": _COMPARISON,
    "explain.csv": {
        "cause": "One reason for missing a far fact: `task`, `competition`, `length`, `distance` or `interaction`.",
        "loss": "The share of answers that is lost to this row's cause. The five losses add up to 1 minus the far "
        "score.",
        "ci_low ci_high": "The ends of the 95% interval of `loss`.",
    },
    "order.csv": {
        "n": "The number of examples that were asked under all four conditions of `explain` that this table compares: "
        "alone and among decoys, each near and far.",
        "competition_near competition_far": "The exact match that decoys cost with the source near, and with it far.",
        "change": "How much more decoys cost with the source far, which is the interaction.",
        "ci_low ci_high": "The ends of the 95% interval of `change`.",
    },
    "losses.csv": {
        "a b": "The names of the two results of `explain` that are compared, such as a model before and after a "
        "change.",
        "cause": "The reason for missing a far fact, such as `competition` or `distance`, whose cost is compared "
        "between two results of `explain`.",
        "a_loss b_loss": "The share of answers that this row's cause loses in the first result of `explain`, and in "
        "the second.",
        "change": "How much more this row's cause loses in the second result of `explain` than in the first, which is "
        "`b_loss` minus `a_loss`.",
        "ci_low ci_high": "The ends of the 95% interval of `change`.",
    },
    "heads.csv": {
        **_HEAD,
        "on_source": "The share of this head's attention that goes to the source.",
        "on_decoys": "The share of this head's attention that goes to the decoys.",
        "chosen": "Whether this head is among those that attend most to the source, and were switched off.",
    },
    "ablation.csv": {
        "switched_off": "Which set of heads was switched off: none, the chosen ones, or a random set of as many.",
        "heads": "The attention heads that were switched off, each as layer.head.",
        "n": "The number of answers that were scored with this row's attention heads switched off.",
        **_SCORE_INTERVAL,
    },
    "attention.csv": {
        **_HEAD,
        "in_band": "Whether training had this distance.",
        "n": "The number of examples over which this head's shares of attention are averaged.",
        "on_right_token": "The share of this head's attention that goes to the token that is to be copied.",
        "on_source": "The share of this head's attention that goes to the source.",
        "offset": "How many tokens after the one to be copied this head looks most, at a distance that the model was "
        "trained on.",
        "at_offset": "The share of this head's attention that goes to the token at its `offset`.",
    },
    "distances.csv and against.csv": {
        **_RECORD,
        "status": "It is `ok`; `repeated`, if the source occurs several times and the last was measured; `absent`, if "
        "it is not in the context; `no_answer`; `incomplete`, with no context or question; `yes_no`, also for an "
        "option or a numbered label; or `elsewhere`, for a name that is defined in another file or after its use.",
    },
    "problems.csv": {
        "file": "The file of a record whose status is not `ok`. The first 10,000 such records are listed.",
        **_RECORD,
        "place": "The line or row at which the record stands in its file.",
        "status": "What is wrong with the record, in the words of distances.csv.",
        "question answer": "The record's question and answer, as they were read.",
    },
}
