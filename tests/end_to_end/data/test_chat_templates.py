"""Chat templates of many kinds: their ids against transformers, their loss masks, and their files."""

import json
import re
from itertools import groupby

import pytest

from support.data_files import one_epoch, write_jsonl
from support.tokenizer_zoo import install, mixed_text


def user(content):
    return {"role": "user", "content": content}


def answer(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def calling(content, **arguments):
    return answer(
        content, tool_calls=[{"type": "function", "function": {"name": "add", "arguments": arguments}}]
    )


TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds <é>.", "parameters": {}}}]
PLAIN = [user("Hi"), answer("Yo"), user("Yo"), answer("Hi")]
SYSTEM = [{"role": "system", "content": "Yo"}, *PLAIN]
THOUGHT = [user("Hi"), answer("A", reasoning_content="a"), user("Hi"), answer("B", reasoning_content="b")]
CALLED = [user("Sum"), calling("", x=1), {"role": "tool", "content": "2"}, answer("Two")]

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TAGGED = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)

# Each kind has its template, and conversations with the stretches that must be in the loss.
KINDS = {
    "drops earlier reasoning": (
        """{% macro show(call) %}<call>{{ call.function | tojson }}</call>{% endmacro %}
        {%- if tools %}<|im_start|>system\n{{ tools | tojson(indent=1) }}<|im_end|>\n{% endif %}
        {%- for m in messages %}<|im_start|>{{ m.role + '\\n' }}
          {%- if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
          {{- m.content }}{% for call in m.tool_calls %}{{ show(call) }}{% endfor %}<|im_end|>\n{% endfor %}
        {%- if add_generation_prompt %}<|im_start|>assistant\n<think>{% endif %}""",
        (THOUGHT, ["A<|im_end|>", "<think>b</think>B<|im_end|>"]),
        (CALLED, ['<call>{"name": "add", "arguments": {"x": 1}}</call><|im_end|>', "Two<|im_end|>"]),
    ),
    "moves the system prompt, and has no header": (
        """{% set rules = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join %}
        {% for m in messages if m.role != 'system' %}
          {%- if m.role == 'user' %}[INST]{{ rules if loop.revindex <= 2 }}{{ m.content }}[/INST]
          {%- elif m.role == 'tool' %}[RESULT]{{ m.content }}[/RESULT]
          {%- elif m.tool_calls %}[CALL]{{ m.tool_calls[0].function.name }}(){{ eos_token }}
          {%- else %}{{ m.content + eos_token }}{% endif %}{% endfor %}""",
        (SYSTEM, ["Yo<|endoftext|>", "Hi<|endoftext|>"]),
        (CALLED, ["[CALL]add()<|endoftext|>", "Two<|endoftext|>"]),
    ),
    "closes no turn": (
        """{% for m in messages %}<|{{ m.role }}|>{{ m.content }}
        {%- for call in m.tool_calls %}<call>{{ call.function.name }}</call>{% endfor %}{% endfor %}
        {{- '<|assistant|>' if add_generation_prompt }}""",
        (PLAIN, ["Yo<|user|>", "Hi"]),
        (CALLED, ["<call>add</call><|tool|>", "Two"]),
    ),
    "always prompts": (
        "{% for m in messages %}<turn><{{ m.role }}>{{ '<say>' if m.role == 'assistant' }}{{ m.content }}"
        "<end>{% endfor %}<turn><assistant>",
        (PLAIN, ["<say>Yo<end>", "<say>Hi<end>"]),
    ),
    "never prompts, and counts the turns": (
        "{% for m in messages %}{{ m.role | title }} {{ loop.index * 4 }}:\n{{ m.content }}<end>{% endfor %}",
        (PLAIN, ["Yo<end>", "Hi<end>"]),
    ),
    "ends the last turn and a call in other ways": (
        """{% for m in messages %}<|start|>{{ m.role }}
        {%- if m.tool_calls %} to={{ m.tool_calls[0].function.name }}<|call|>
        {%- else %}<|message|>{{ m.content }}
          {{- eos_token if loop.last and m.role == 'assistant' else '<|end|>' }}{% endif %}
        {%- endfor %}{{ '<|start|>assistant' if add_generation_prompt }}""",
        (PLAIN, ["<|message|>Yo<|end|>", "<|message|>Hi<|endoftext|>"]),
        (CALLED, [" to=add<|call|>", "<|message|>Two<|endoftext|>"]),
    ),
    "names the call above its result": (
        """{% for m in messages %}{% if m.role == 'tool' %}<from>
        {{- loop.previtem.tool_calls[0].function.name }}:{{ m.content }}</from>
        {%- else %}<{{ m.role }}>{% for call in m.tool_calls %}<call>
        {{- call.function.name }}</call>{% else %}{{ m.content }}<end>{% endfor %}{% endif %}{% endfor %}
        {{- '<assistant>' if add_generation_prompt }}""",
        (CALLED, ["<call>add</call>", "Two<end>"]),
    ),
    "writes the last call without its type, and ends with an instruction": (
        """{% for m in messages %}<turn><{{ m.role }}>{{ m.content }}{% if m.tool_calls %}(
        {{- m.tool_calls[0].function.name }}{{ " '%s'" % m.tool_calls[0].type if not loop.last }})
        {%- endif %}<end>{% endfor %}<turn><system>Go on.<end>
        {{- '<turn><assistant>' if add_generation_prompt }}""",
        (CALLED, ["(add 'function')<end>", "Two<end>"]),
    ),
    "marks only the content": (
        """{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}({{ m.reasoning_content }})
        {%- generation %}{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}<end>
        {%- endfor %}{{ '<assistant>' if add_generation_prompt }}""",
        (THOUGHT, ["A<end>", "B<end>"]),
    ),
    "marks the header and the line end": (
        """{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}<assistant>
        {{- m.content }}<end>
        {% endgeneration %}{% else %}<user>{{ m.content }}<end>\n{% endif %}{% endfor %}
        {{- '<assistant>' if add_generation_prompt }}""",
        (PLAIN, ["Yo<end>\n", "Hi<end>\n"]),
    ),
}


def shown(workspace, records, *overrides):
    write_jsonl(workspace.path / "chats.jsonl", records)
    return one_epoch(
        workspace, "data.train=chats.jsonl", "data.tokenizer=tok", "data.seq_length=999", *overrides
    )


def in_loss(library, sample):
    stretches = groupby(zip(sample["ids"], sample["mask"], strict=True), key=lambda pair: pair[1])
    return [
        library.decode([token for token, _ in pairs], skip_special_tokens=False)
        for is_in, pairs in stretches
        if is_in
    ]


def install_with_markers(workspace, template):
    library = install(workspace, "gpt2", chat_template=template, eos_token="<|endoftext|>")
    markers = re.findall(r"<[|/\w]+>|\[/?[A-Z]+\]", template)
    roles = [form.format(role) for role in ("user", "assistant", "tool") for form in ("<{}>", "<|{}|>")]
    library.add_special_tokens(sorted({*markers, *roles}))
    library.save(str(workspace.path / "tok/tokenizer.json"))
    return library


def ids_in_transformers(folder, messages, **settings):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder).apply_chat_template(
        messages, return_dict=False, **settings
    )


@pytest.mark.parametrize("kind", KINDS)
def test_ids_are_transformers_and_only_answers_are_in_the_loss(workspace, kind):
    template, *cases = KINDS[kind]
    library = install_with_markers(workspace, template)
    records = [{"messages": turns, "tools": TOOLS if turns is CALLED else None} for turns, _ in cases]
    for record, (turns, expected), sample in zip(records, cases, shown(workspace, records), strict=True):
        assert sample["ids"] == ids_in_transformers(workspace.path / "tok", turns, tools=record["tools"])
        assert in_loss(library, sample) == expected


def test_a_header_s_tokens_stay_out_of_the_loss_though_alone_it_has_others(workspace):
    """GPT-2's pattern makes one word of two line ends only if no letter follows them."""
    source = "{% for m in messages %}{{ m.role }}:\n\n{{ m.content }}\n\n{% endfor %}"
    library = install(workspace, "gpt2", chat_template=source)
    assert len(library.encode("\n\n").ids) == 1
    [sample] = shown(workspace, [{"messages": PLAIN}])
    assert in_loss(library, sample) == ["Yo\n\n", "Hi\n\n"]


def test_a_turn_of_weight_0_is_written_and_not_in_the_loss(workspace):
    library = install_with_markers(workspace, TAGGED)
    [sample] = shown(workspace, [{"messages": [user("a"), answer("no", weight=0), user("b"), answer("yes")]}])
    assert "<assistant>no<|endoftext|>" in sample["text"]
    assert in_loss(library, sample) == ["yes<|endoftext|>"]


@pytest.mark.parametrize("family", ["gpt2", "qwen", "llama2"])
def test_the_mask_of_a_long_conversation_follows_the_tokens_offsets(workspace, family):
    library = install(workspace, family, chat_template=CHATML)
    turns = [[user, answer][i % 2](f"a{mixed_text(12, i)}a") for i in range(200)]
    [sample] = shown(workspace, [{"messages": turns}], "data.seq_length=60000")
    text, spans = "", []
    for turn in turns:
        text += f"<|im_start|>{turn['role']}\n"
        if turn["role"] == "assistant":
            spans.append((len(text), len(text + turn["content"] + "<|im_end|>")))
        text += turn["content"] + "<|im_end|>\n"
    inside = {at for start, end in spans for at in range(start, end)}
    library.post_processor = None  # It would drop white space from the offsets.
    encoded = library.encode(text, add_special_tokens=False)
    assert sample["ids"] == encoded.ids
    assert sample["mask"] == [int(not inside.isdisjoint(range(*offsets))) for offsets in encoded.offsets]


def test_a_message_is_given_the_form_that_the_template_needs(workspace):
    """transformers fails on each of these, and gives the expected text once the record is rewritten."""
    call = "{{ m.content + m.tool_calls[0].function.arguments if m.tool_calls else m.content }}"
    library = install_with_markers(workspace, TAGGED.replace("{{ m.content }}", call))
    [sample] = shown(workspace, [{"messages": [user("a"), calling(None, x="é", y=[1, 2.0])]}])
    assert in_loss(library, sample) == ['{"x": "é", "y": [1, 2.0]}<|endoftext|>']
    library = install_with_markers(workspace, TAGGED.replace("m.content", "m.content[0].text + '.'"))
    [sample] = shown(workspace, [{"messages": PLAIN}])
    assert in_loss(library, sample) == ["Yo.<|endoftext|>", "Hi.<|endoftext|>"]


def test_a_record_sets_variables_of_the_template(workspace):
    install(workspace, "qwen", chat_template="{{ mood }}{{ pad_token }}" + CHATML, pad_token="<|endoftext|>")
    [sample] = shown(workspace, [{"messages": PLAIN, "chat_template_kwargs": {"mood": "calm"}}])
    assert sample["ids"] == ids_in_transformers(workspace.path / "tok", PLAIN, mood="calm")
    assert sample["text"].startswith("calm<|endoftext|>")


def test_what_the_template_leaves_out_is_named_once(workspace):
    install(workspace, "qwen", chat_template=CHATML)
    write_jsonl(workspace.path / "chats.jsonl", [{"messages": CALLED, "tools": TOOLS}] * 3)
    data = "data={train: chats.jsonl, tokenizer: tok, cache_dir: cache, seq_length: 99}"
    _, errors = workspace.call("data", "tiny.yaml", data)
    assert errors.count("tok/tokenizer_config.json leaves out tool calls") == 1
    assert errors.count("leaves out the list of tools") == 1


@pytest.mark.parametrize("place", ["list", "folder"])
def test_a_conversation_with_tools_takes_the_template_named_tool_use(workspace, place):
    named = {"default": CHATML, "tool_use": "{{ tools | tojson }}" + TAGGED}
    listed = [{"name": name, "template": source} for name, source in named.items()]
    install(workspace, "qwen", chat_template=listed if place == "list" else "{{ unused }}")
    folder = workspace.path / "tok"
    if place == "folder":
        (folder / "chat_template.jinja").write_text(CHATML)
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates/tool_use.jinja").write_text(named["tool_use"])
    samples = shown(workspace, [{"messages": PLAIN}, {"messages": PLAIN, "tools": TOOLS}])
    data = "data={train: chats.jsonl, tokenizer: tok, cache_dir: cache, seq_length: 200}"
    workspace.call("export", workspace.train(data, "trainer.max_steps=1").folder, "out")
    # No file names the end token that the second template asks for, so the export has to.
    for source, named_end in ((folder, {"eos_token": "<|endoftext|>"}), (workspace.path / "out", {})):
        expected = [ids_in_transformers(source, PLAIN, tools=tools, **named_end) for tools in (None, TOOLS)]
        assert [sample["ids"] for sample in samples] == expected


def test_chat_template_json_counts_where_there_is_no_other_template(workspace):
    install(workspace, "qwen", eos_token="<|endoftext|>")
    (workspace.path / "tok/chat_template.json").write_text(json.dumps({"chat_template": TAGGED}))
    assert shown(workspace, [{"messages": PLAIN}])[0]["text"].startswith("<user>Hi<|endoftext|>")
    install(workspace, "qwen", chat_template=CHATML)
    assert shown(workspace, [{"messages": PLAIN}])[0]["text"].startswith("<|im_start|>user\nHi")


@pytest.mark.parametrize("end", ["<|endoftext|>", "<stop>", "\n## End\n"], ids=["token", "pieces", "words"])
def test_a_named_template_is_trained_with_stored_and_stopped_at(workspace, end):
    install(workspace, "qwen", chat_template=CHATML)
    source = TAGGED.replace("{{ eos_token }}", end).replace("<{{ m.role }}>", "{{ m.role }}:")
    source = source.replace("<assistant>", "assistant:")
    (workspace.path / "mine.jinja").write_text(source)
    write_jsonl(workspace.path / "chats.jsonl", [{"messages": [user("Hi"), answer(" A<b"), user("x")]}] * 6)
    run = workspace.train(
        "data={train: chats.jsonl, tokenizer: tok, cache_dir: cache, seq_length: 48}",
        "data.chat_template=mine.jinja",
        "trainer.max_steps=120",
        "optim.lr=0.01",
    )
    (workspace.path / "mine.jinja").unlink()
    said, _ = workspace.call(
        "generate", run.folder, "--chat", "--prompt=Hi", "--temperature=0", "--device=cpu"
    )
    assert said == " A<b\n"
    workspace.call("export", run.folder, "out")
    assert (workspace.path / "out/chat_template.jinja").read_text() == source


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            "\n{% include 'x' %}",
            'mine.jinja: the chat template cannot be used: at its line 2, it uses the tag "include"',
        ),
        (
            "{% for m in messages %}{{ m.role }}{% endfor %}",
            "it leaves out what the user or the assistant says",
        ),
        (None, "mine.jinja"),
    ],
    ids=["tag", "silent", "missing"],
)
def test_a_named_template_that_cannot_be_used_is_refused(workspace, source, cause):
    if source is not None:
        (workspace.path / "mine.jinja").write_text(source)
    write_jsonl(workspace.path / "chats.jsonl", [{"messages": PLAIN}])
    data = "data={train: chats.jsonl, cache_dir: cache, chat_template: mine.jinja}"
    assert cause in workspace.refusal(data)
    assert "each choose a template" in workspace.refusal(data, "data.chat_format=chatml")
