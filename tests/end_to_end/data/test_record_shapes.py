"""Each shape of record gives the conversation that it stands for, and none is guessed at."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xxhash import xxh3_64_hexdigest

from support.data_files import CACHED, one_epoch, write_jsonl
from support.tokenizer_zoo import end_token, install

PLAIN = ["data.chat_format=chatml", "data.seq_length=999", "data.cache_dir=cache"]


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def said(speaker, value, **more):
    return {"from": speaker, "value": value, **more}


HI, YO = turn("user", "Hi"), turn("assistant", "Yo.")


def source_of(workspace, records, fields=None):
    write_jsonl(workspace.path / "a.jsonl", records)
    return f"data.train={{path: a.jsonl, fields: {fields}}}" if fields else "data.train=a.jsonl"


def marked(sample):
    """Returns a sample's bytes as text, with brackets around what is in the loss."""
    text, before = b"", 0
    for id_, mask in zip([*sample["ids"], None], [*sample["mask"], 0], strict=True):
        text += {1: b"[", 0: b"", -1: b"]"}[mask - before] + (b"" if id_ is None else bytes([id_]))
        before = mask
    return text.decode().replace("<|im_start|>", "").replace("<|im_end|>", "|").replace("\n", " ").strip()


def shown(workspace, records, fields=None):
    return [marked(sample) for sample in one_epoch(workspace, source_of(workspace, records, fields), *PLAIN)]


SHORT = "user Hi| assistant [Yo.|]"
RULED = f"system Be kind.| {SHORT}"
SECOND_ONLY = "user a| assistant b| " + SHORT
BOTH = "user a| assistant [b|] " + SHORT
SHAPES = {
    "conversation": [
        ({"Messages": [{"Role": "User", "Content": "Hi"}, YO], "tools": "", "prompt": "Hi"}, SHORT),
        ({"messages": json.dumps([HI, YO]), "system": None}, SHORT),
        ({"system": "Be kind.", "messages": [HI, YO]}, RULED),
        ({"system": "Be kind.", "messages": [turn("system", "Be kind."), HI, YO]}, RULED),
        ({"messages": [turn("developer", "Be kind."), HI, YO]}, RULED),
        (
            {"messages": [turn("user", [{"type": "text", "text": "H"}, {"type": "text", "value": "i"}]), YO]},
            SHORT,
        ),
        (
            {"messages": [HI | {"weight": 1, "tool_calls": None}, YO | {"weight": 1.0, "tool_calls": []}]},
            SHORT,
        ),
    ],
    "ShareGPT": [
        ({"conversations": [said("human", "Hi", weight=0.0), said("gpt", "Yo.", weight=None)]}, SHORT),
        ({"conversations": [said("human", "Hi"), said("gpt", "Yo.")], "system": "Be kind."}, RULED),
        ({"conversations": [said("system", "Be kind."), HI, YO]}, RULED),
    ],
    "Alpaca": [
        ({"instruction": "Hi", "input": "", "output": "Yo.", "text": ""}, SHORT),
        ({"INSTRUCTION": "Hi", "input": float("nan"), "Output": "Yo.", "system": "Be kind."}, RULED),
        ({"instruction": "Say", "input": "Hi", "output": "Yo."}, SHORT.replace("Hi", "Say Hi")),
        ({"instruction": "Hi", "output": "Yo.", "history": [["a", "b"]]}, BOTH),
    ],
    "question": [({"Question": "Hi", "Answer": "Yo.", "label": "greeting"}, SHORT)],
    "completion": [
        ({"prompt": "Hi", "completion": " Yo.", "Prompt": "unused"}, "Hi[ Yo.]"),
        ({"prompt": [HI], "completion": [YO]}, SHORT),
        ({"prompt": [HI], "completion": "Yo."}, SHORT),
        ({"prompt": "Hi", "completion": [YO]}, SHORT),
        ({"prompt": "Hi", "completion": [HI, YO]}, SHORT),
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_is_recognised_and_named(workspace, shape):
    records, expected = zip(*SHAPES[shape], strict=True)
    assert shown(workspace, records) == list(expected)
    stdout, stderr = workspace.call("data", "tiny.yaml", "data.train=a.jsonl", *PLAIN)
    assert f"a.jsonl: read as JSONL, with {shape} records" in stdout
    assert stderr == ""


def test_turns_of_weight_0_and_a_prompt_s_turns_are_not_in_the_loss(workspace):
    question, answer = turn("user", "a"), turn("assistant", "b")
    marks = [{"weight": 0}, {"loss_weight": 0.0}, {"train": False}, {"loss": False}]
    records = [{"messages": [question, answer | mark, HI, YO]} for mark in marks]
    records.append({"conversations": [said("human", "a"), said("gpt", "b", weight=0), HI, YO]})
    records.append({"prompt": [question, answer, HI], "completion": [YO]})
    assert shown(workspace, records) == [SECOND_ONLY] * len(records)


WITH_TOOLS = """\
{%- if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content is defined %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content or '' }}
{%- for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}
{{- '<|im_end|>\\n' }}
{%- endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"""


def tool_use(name, arguments):
    """Returns a record in transformers' own form. No keys are in the order of the alphabet."""
    tool = {
        "name": name,
        "parameters": {"type": "object", "properties": {key: {"type": "string"} for key in arguments}},
    }
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    answer = turn("assistant", "Mild.", reasoning_content="Hm.")
    messages = [HI, turn("assistant", "", tool_calls=[call]), turn("tool", "20"), answer]
    return {"tools": [{"type": "function", "function": tool}], "messages": messages}


def other_spellings(record):
    question, asking, result, answer = record["messages"]
    function = asking["tool_calls"][0]["function"]
    as_text = function | {"arguments": json.dumps(function["arguments"])}
    thought = [{"type": "reasoning", "value": "Hm."}, {"type": "text", "value": "Mild."}]
    return [
        {
            "tools": json.dumps(record["tools"]),
            "messages": [
                question,
                {"role": "assistant", "tool_calls": [{"function": as_text}]},
                result,
                answer,
            ],
        },
        {
            "functions": [tool["function"] for tool in record["tools"]],
            "messages": [
                question,
                turn("assistant", None, function_call=as_text),
                turn("function", "20"),
                turn("assistant", "Mild.", thinking="Hm."),
            ],
        },
        {
            "tools": [json.dumps(tool) for tool in record["tools"]],
            "conversations": [
                said("human", "Hi"),
                said("function_call", json.dumps(function)),
                said("observation", "20"),
                said("gpt", thought),
            ],
        },
    ]


def test_tools_in_any_spelling_and_container_give_apply_chat_template_s_ids(workspace):
    from transformers import PreTrainedTokenizerFast

    library = install(workspace, "qwen", chat_template=WITH_TOOLS)
    reference = PreTrainedTokenizerFast.from_pretrained(workspace.path / "tok")
    records = [tool_use("weather", {"town": "Åre", "day": "1"}), tool_use("clock", {"zone": "UTC"})]
    expected = [
        reference.apply_chat_template(r["messages"], tools=r["tools"], return_dict=False) for r in records
    ]

    def ids_in(name):
        return [
            row["ids"] for row in one_epoch(workspace, *CACHED, f"data.train={name}", "data.seq_length=999")
        ]

    write_jsonl(workspace.path / "a.jsonl", [*records, *other_spellings(records[0])])
    assert ids_in("a.jsonl") == expected + [expected[0]] * 3
    pq.write_table(pa.Table.from_pylist(records), workspace.path / "a.parquet")
    assert ids_in("a.parquet") == expected
    with (workspace.path / "a.csv").open("w") as file:
        csv.writer(file).writerows(
            [list(records[0]), *(map(json.dumps, record.values()) for record in records)]
        )
    assert ids_in("a.csv") == expected

    sample = one_epoch(workspace, *CACHED, "data.train=a.parquet", "data.seq_length=999")[1]
    in_loss = [id_ for id_, mask in zip(sample["ids"], sample["mask"], strict=True) if mask]
    assert library.decode(in_loss, skip_special_tokens=False) == (
        '<call>{"name": "clock", "arguments": {"zone": "UTC"}}</call><|im_end|>'
        "<think>Hm.</think>Mild.<|im_end|>"
    )


def test_a_record_s_chat_template_kwargs_reach_the_template(workspace):
    install(workspace, "qwen", chat_template="{{ mode | default('plain') }}:" + WITH_TOOLS)
    settings = [{"mode": "terse"}, '{"mode": "kind"}', None]
    source = source_of(workspace, [{"messages": [HI, YO], "chat_template_kwargs": one} for one in settings])
    rows = one_epoch(workspace, source, *CACHED, "data.seq_length=999")
    assert [row["text"].partition(":")[0] for row in rows] == ["terse", "kind", "plain"]


def test_fields_give_other_names_and_are_part_of_the_cache_s_key_and_of_the_saved_config(workspace):
    records = [{"Frage": "Hi", "prompt": "Yo.", "text": "unused"}]
    assert shown(workspace, records, "{prompt: frage, completion: prompt}") == ["Hi[Yo.]"]
    assert shown(workspace, records, "{prompt: prompt, completion: Frage}") == ["Yo.[Hi]"]
    assert shown(workspace, records, "{question: Frage, answer: prompt}") == [SHORT]
    source = source_of(workspace, records, "{prompt: Frage, completion: prompt}")
    run = workspace.train(source, "data.cache_dir=cache", "trainer.max_steps=1", name="run")
    assert 'scored   "Yo."' in workspace.call("data", run.folder / "config.yaml")[0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("{Frage: prompt}", '"frage" is not one of ours'),
        ("{prompt: a, output: b}", 'no shape of record has the fields "output" and "prompt" together'),
        ("[a]", "fields must map our names to the file's"),
        (
            "{prompt: Frag, completion: b}",
            'a.jsonl:1: a record needs "Frag" and "b"; this has "Frage" and "b"',
        ),
    ],
)
def test_wrong_fields_are_refused(workspace, fields, message):
    assert message in workspace.refusal(source_of(workspace, [{"Frage": "a", "b": "c"}], fields), *PLAIN)


def test_fields_on_a_text_file_are_refused(workspace):
    assert "is not read as records" in workspace.refusal("data.train={path: input.txt, fields: {text: a}}")


# Each row has a record, words of its message, the fields that the message offers, and what they give.
IN_DOUBT = [
    (
        {"prompt": "a", "completion": "b", "label": False},
        ["KTO"],
        "{prompt: prompt, completion: completion}",
        "a[b]",
    ),
    ({"messages": [HI, YO], "chosen": [YO]}, ["conversation", "preference"], "{messages: messages}", SHORT),
    (
        {"instruction": "Hi", "output": "Yo.", "text": "Hi Yo."},
        ["Alpaca", "fields: {text: text}"],
        "{instruction: instruction, output: output}",
        SHORT,
    ),
    (
        {"Question": "Hi", "Answer": "Yo.", "prompt": "a", "completion": "b"},
        ["completion", "question"],
        "{question: Question, answer: Answer}",
        SHORT,
    ),
    ({"prompt": "a", "chosen": "b", "rejected": "c"}, ["preference"], "{completion: chosen}", "a[b]"),
    ({"chosen": [HI, YO], "rejected": [HI, HI]}, ["preference"], "{messages: chosen}", SHORT),
    (
        {"PROMPT": "a", "Prompt": "c", "completion": "b"},
        ['"PROMPT" and "Prompt"'],
        "{prompt: PROMPT}",
        "a[b]",
    ),
]


@pytest.mark.parametrize(
    ("record", "words", "fields", "expected"), IN_DOUBT, ids=[row[2] for row in IN_DOUBT]
)
def test_a_record_in_doubt_names_its_readings_and_the_fields_that_choose(
    workspace, record, words, fields, expected
):
    error = workspace.refusal(source_of(workspace, [record]), *PLAIN, "data.skip_bad_records=true")
    assert [word for word in ["a.jsonl:1: ", f"fields: {fields}", *words] if word not in error] == []
    assert shown(workspace, [record], fields) == [expected]


def test_text_beside_an_instruction_is_chosen_by_name(workspace):
    source_of(workspace, [{"instruction": "a", "response": "b", "text": "c" * 40}])
    command = ["tokenize", "--tokenizer=bytes", "--out=ids", "a.jsonl"]
    assert "--text-key" in workspace.command_error(*command)
    assert "40 tokens" in workspace.call(*command, "--text-key=text")[0]
    assert one_epoch(workspace, "data.train={path: a.jsonl, fields: {text: text}}")[0]["text"] == "c" * 17


WARNED = [
    (
        {"messages": [HI, YO], "text": "Hi"},
        "can be read as conversation (fields: {messages: messages}) or as text",
    ),
    ({"question": "Hi", "answer": "Yo.", "context": "c"}, '"context" is left out'),
    ({"prompt": "a", "completion": "b", "system": "c"}, '"system" is left out'),
    ({"question": "Hi", "Answer": ""}, '"Answer" is empty'),
]


@pytest.mark.parametrize(("record", "warning"), WARNED, ids=[warning for _, warning in WARNED])
def test_what_may_be_unmeant_is_warned_of_also_from_the_cache(workspace, record, warning):
    source = source_of(workspace, [{"prompt": "a", "completion": "b"}, record, record])
    for _ in ("built", "cached"):
        _, stderr = workspace.call("data", "tiny.yaml", source, *PLAIN)
        assert "warning: a.jsonl:2 (and 1 more): " in stderr
        assert warning in stderr


BAD = [
    ({"messages": [HI, turn("assistant", "", function_call={"name": "clock"})]}, 'function_call of "clock"'),
    ({"context": "a", "choices": ["b"], "label": 0}, "this is a multiple-choice record"),
    ({"messages": [HI, YO | {"weight": 0.5}]}, 'in message 2, "weight" must be 0 or 1'),
    ({"messages": [turn("user", [{"type": "image_url"}]), YO]}, 'of type "image_url", but only text'),
    ({"messages": [HI, YO | {"tool_calls": [{"name": "f", "arguments": "{"}]}]}, '"arguments" must be'),
    ({"messages": [turn("system", "a"), HI, YO], "system": "b"}, "different system prompts"),
    ({"conversations": [said("narrator", "a")]}, '"from" must be system, human, gpt'),
    ({"instruction": "a", "output": "b", "history": [["c"]]}, 'each item of "history" must be two strings'),
    ({"question": "2+2?", "Answer": 4}, '"Answer" must be a string, but is of type number'),
]


@pytest.mark.parametrize(("record", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_record_gives_its_cause(workspace, record, cause):
    error = workspace.refusal(source_of(workspace, [record]), *PLAIN)
    assert "a.jsonl:1: " in error
    assert cause in error


def test_start_and_end_tokens_that_a_record_spells_out_are_not_doubled_silently(workspace):
    library = install(workspace, "llama3")
    start, end = "<|begin_of_text|>", library.id_to_token(end_token(library))
    records = [{"prompt": f"{start}Q:", "completion": f" A{end}"}, {"prompt": "Q:", "completion": " A"}]
    spelt, bare = one_epoch(workspace, source_of(workspace, records), *CACHED)
    assert spelt["text"] == f"{start}Q: A{end}"
    assert (spelt["ids"], spelt["mask"]) == (bare["ids"], bare["mask"])
    _, stderr = workspace.call(
        "data", "tiny.yaml", source_of(workspace, [{"text": f"{start}a{end}"}] * 9), *CACHED
    )
    assert "a.jsonl:1 (and 8 more): the text spells out the start token" in stderr
    assert "the text spells out the end token" in stderr


@pytest.mark.parametrize(
    ("record", "is_used"), [({"text": "a" * 40}, True), ({"prompt": "a", "completion": "b"}, False)]
)
def test_the_first_release_s_cache_is_used_for_plain_text_only(workspace, record, is_used):
    command = ["data", "tiny.yaml", source_of(workspace, [record]), "data.cache_dir=cache"]
    stdout, _ = workspace.call(*command)
    [reading] = workspace.path.glob("cache/*/reading")
    reading.unlink()
    key = f"1 {xxh3_64_hexdigest((workspace.path / 'a.jsonl').read_bytes())} 0 0 false text"
    reading.parent.rename(workspace.path / "cache" / xxh3_64_hexdigest(key.encode()))
    again, stderr = workspace.call(*command)
    assert (again, "tokenized" not in stderr) == (stdout, is_used)
