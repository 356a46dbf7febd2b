"""Small sound inputs for each fuzz target, made afresh for every run."""

import struct
from collections.abc import Callable

import raw_files
import towers
from checkpoint_seeds import HOLE, adapter, checkpoint, files
from raw_files import Typed, framed, header_of, tiny_model


def gguf() -> list[bytes]:
    kinds = [
        ("qwen3", raw_files.Q4_1, 64),
        ("llama", raw_files.F16, 64),
        ("gemma3", raw_files.Q8_0, 64),
        ("qwen3", raw_files.TQ2_0, 256),
        ("llama", raw_files.Q2_0, 256),
    ]
    models = [tiny_model(arch, type_id, 1, width) for arch, type_id, width in kinds]
    models[1].keys |= {
        "general.alignment": 64,
        "nested": [[1, 2], [3]],
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.scores": [float(-i) for i in range(64)],
        "llama.rope.scaling.type": "yarn",
        "llama.rope.scaling.factor": Typed("d", 4.0),
    }
    matrices = [name for name, tensor in models[3].tensors.items() if len(tensor.dims) > 1]
    models[3].keys |= {
        "prism.hadamard.version": 1,
        "prism.hadamard.block_size": 256,
        "prism.hadamard.transform": "normalized-sylvester-walsh-hadamard",
        "prism.hadamard.axis": "input-last-dimension",
        "prism.hadamard.weight_names": matrices[1:],
        "prism.hadamard.inverse_weight_names": matrices[:1],
        "prism.hadamard.sign_mode": "explicit",
        "prism.hadamard.sign_widths": [256],
        "prism.hadamard.sign_values": Typed("b", [1, -1] * 128),
    }
    parts = [part.header() + HOLE for part in models[0].split(2)]
    return [model.header() + HOLE for model in models] + [files(*parts)]


CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": 64,
    "layer_types": ["full_attention"],
    "rope_parameters": {"rope_theta": 1e4},
}


def llama_shapes(matrix: tuple[str, list[int]]) -> raw_files.Shapes:
    layer = "model.layers.0"
    matrices = [f"{layer}.self_attn.{x}_proj" for x in "qkvo"] + ["lm_head"]
    matrices += [f"{layer}.mlp.{x}_proj" for x in ("gate", "up", "down")]
    norms = [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm", "model.norm"]
    shapes: raw_files.Shapes = {"model.embed_tokens.weight": ("BF16", [64, 64])}
    shapes |= {f"{name}.weight": ("BF16", [64]) for name in norms}
    return shapes | {f"{name}.weight": matrix for name in matrices}


def safetensors() -> list[bytes]:
    containers = [
        header_of(llama_shapes(("I8", shape))) | {"__metadata__": {"dims": {"head_dim": 32}}}
        for shape in ([2, 5120], [2, 1, 4736], [2, 1, 2176], [2, 6144])
    ]
    plain = header_of(llama_shapes(("F16", [64, 64])))
    index = {"metadata": {}, "weight_map": dict.fromkeys(plain, "model.safetensors")}
    seeds = [files(CONFIG, framed(header) + HOLE) for header in containers]
    return [*seeds, files({"text_config": CONFIG}, b"", framed(plain) + HOLE, index)]


def json_texts() -> list[bytes]:
    odd = '\ufeff{"a":[NaN,-Infinity,1e-06,1000000000000000019884624838656],"a":"\\ud83d\\ude42"}'
    return [files(CONFIG), odd.encode(), b'[null,true,{"\\n":[[]],"b":-0.5E+3}]']


def field(number: int, *parts: int | str | bytes) -> bytes:
    """A protobuf field: one varint, or the parts end to end behind their length."""

    def varint(value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    if isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    body = b"".join(p if isinstance(p, bytes) else str(p).encode() for p in parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def onnx() -> list[bytes]:
    def tensor(name: str, *rest: bytes) -> bytes:
        return field(5, field(1, 2), field(1, 16), field(2, 2), field(8, name), *rest)

    def node(op: str, *attributes: bytes) -> bytes:
        inputs = [field(1, name) for name in ("x", "/model/layers.0/w", "scales")]
        return field(1, *inputs, field(4, op), *(field(5, each) for each in attributes))

    places = {"location": "model.data", "offset": "64", "length": "32"}
    external = [field(13, field(1, key), field(2, value)) for key, value in places.items()]
    sizes = [field(1, key) + field(3, 32) for key in ("K", "N", "bits", "block_size")]
    epsilon = field(1, "epsilon") + b"\x15" + struct.pack("<f", 1e-6)
    inner = node("MatMulNBits", *sizes) + tensor("scales", *external, field(14, 1))
    graph = [
        node("If", field(1, "then_branch") + field(6, inner)),
        node("SimplifiedLayerNormalization", epsilon),
        tensor("model.layers.0.w", field(9, bytes(32))),
    ]
    return [field(1, 10) + field(7, *graph), field(1, 7) + field(7, inner)]


def fconst() -> list[bytes]:
    recipes = [
        (block, gains, marked) for block in (0, 1) for gains in range(3) for marked in (0, 3)
    ]
    return [bytes([b, 0, 0, 1, 1, 0, 0, g, m, 0]) + bytes(range(8)) for b, g, m in recipes]


def had1() -> list[bytes]:
    return [b"HAD1" + struct.pack("<5I12f", 2, 4, 0, 8, 4, *[1, -1, -1] * 4)]


def imatrix() -> list[bytes]:
    return [struct.pack("<2i1s2i4fi1s2i1f", 2, 1, b"w", 3, 4, 1, 2, 0, 4, 1, b"v", 1, 1, 9)]


def npy() -> list[bytes]:
    rows = b"{'descr': '<f2', 'fortran_order': False, 'shape': (1, 2, 3), }\n"
    columns = b'{"shape": (3L, 2L), "descr": ">i2", "fortran_order": True}\n'
    return [
        b"\x93NUMPY\1\0" + struct.pack("<H", len(rows)) + rows + bytes(range(12)),
        b"\x93NUMPY\2\0" + struct.pack("<I", len(columns)) + columns + bytes(range(12)),
    ]


def manifest() -> list[bytes]:
    digest = "0123456789abcdef"
    tensor = {"name": "w", "kind": "q4_1", "shape": [32, 256], "route": "repack", "error": 0.005}
    tensor |= {"source": "blk.0.w", "source_type": "Q4_1", "checksum": digest, "piece_bytes": 5120}
    head = {"format_version": 1, "source": "m.gguf", "source_format": "gguf", "family": "qwen3"}
    head |= {"target": "flm", "encoding": "q4_1", "intermediate_size": 256, "clamped": 0}
    head |= {"header_checksum": digest, "files": ["model.q4nx"], "incomplete": ["a gap"]}
    return [files(head | {"fold": {"block": 256, "checksum": digest}, "tensors": [tensor]})]


def fconst_order() -> list[bytes]:
    return [b"# hidden heads layers prefix n_tiles rot tile\r\n64 2 2 256 4 1 1024 # row\n"]


def tokenizer() -> list[bytes]:
    vocab = ["<s>", "a", "b", "c", "ab", "abc", "\u0120", "\u2581", "<0x0A>", "\u2581a"]
    model = {"type": "BPE", "vocab": {token: i for i, token in enumerate(vocab)}}
    added = [{"id": 10, "content": "<|im_end|>", "special": True, "lstrip": True, "rstrip": True}]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": r" ?\p{L}+|\s+"}, "behavior": "Isolated"}
    digits = {"type": "Digits", "individual_digits": True}
    space = {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}
    bytewise = {
        "added_tokens": added,
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, split, byte_level]},
        "decoder": byte_level,
        "model": model | {"merges": ["a b", "ab c"], "ignore_merges": True},
    }
    pieces = {
        "normalizer": {"type": "Sequence", "normalizers": [space]},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<s>": {"ids": [0]}},
        },
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": model | {"merges": [["\u2581", "a"]], "byte_fallback": True, "unk_token": "<s>"},
    }
    return [files(bytewise), files(pieces)]


def pieces() -> list[bytes]:
    """Protocol buffers: each piece has its text, score and kind; the trainer's type 2 is BPE."""
    model = b""
    plain = [(text, 1) for text in ("a", "b", "ab", "\0")]
    for text, kind in ("<unk>", 2), ("<s>", 3), ("<0x0A>", 6), *plain:
        piece = bytes([10, len(text)]) + text.encode() + b"\x15\0\0\x80\xbf" + bytes([24, kind])
        model += bytes([10, len(piece)]) + piece
    return [model + b"\x12\x02\x18\x02"]


def template() -> list[bytes]:
    expressions = [
        r"m.content[1:-1], m['role'][::-2], 'a\n\x41\u00e9' 'b' * 2, -7 // 2 % 3 + 1.5e3 / 4",
        "1 < 2 <= 3 and 'a' not in m or not {'a': [1, (2,)]} == dict(m, a=none)",
        "tools | tojson(indent=2, sort_keys=true, separators=(',', ':')) | indent(1, true)",
        "messages | selectattr('role', 'in', ['user']) | map(attribute='content.0') | join('-')",
        "m | items | reject('none') | list | sort(reverse=true) | unique | first, m | dictsort",
        "m.content | default('x', true) | trim | title | replace('', '.') | safe + '<' | upper",
        "' 1.5' | int, '1e3' | float | abs, range(1, 9, 2) | reverse | sum, tools[0].limits | max",
        "m.role.strip('u').split('e', 1), '{}'.format(m.get('a')).startswith(('N',)), m.keys()",
        "loop.last, loop.previtem, loop.revindex, m is mapping, 3 is divisibleby 2, m | length",
        "strftime_now('%-d %b %Y') if loop.first else raise_exception(bos_token ~ '!')",
    ]
    loop = "{%- for m in messages if m.role %}\n{{ @ -}} {% else %}{# none #}{% endfor +%}"
    statements = [
        "{% macro f(a, b=1) %}{{ f(a - 1) if a }}{{ b }}{% endmacro %}{{ f(3, b=tools) }}",
        "{% set n = namespace(a='') %}{% for k, v in tools[0].items() %}{% set n.a = n.a ~ v %}"
        "{% if k %}{% continue %}{% elif v %}{% break %}{% endif %}{% endfor %}{{ n.a }}",
        "{% set a | lower %}{% generation %}{% filter trim %} A{% endfilter %}{% endgeneration %}"
        "{% endset %}{{ a }}",
    ]
    return [text.encode() for text in [loop.replace("@", e) for e in expressions] + statements]


def tower() -> list[bytes]:
    seeds = []
    for family in towers.KINDS:
        deepstack = (0,) if family == "qwen3vl" else ()
        made = towers.Tower(towers.Geometry(family, 2, 3, 1, 2, 1, 2, deepstack, head_dim=2))
        header = header_of({name: ("F32", list(w.shape)) for name, w in made.weights.items()})
        weights = framed(header) + b"".join(w.tobytes() for w in made.weights.values())
        seeds += [made.mmproj().to_bytes(), files(b"", towers.config_of(made.geometry), weights)]
    return seeds


SEEDS: dict[str, Callable[[], list[bytes]]] = {
    "gguf": gguf,
    "safetensors": safetensors,
    "json": json_texts,
    "onnx": onnx,
    "fconst": fconst,
    "had1": had1,
    "imatrix": imatrix,
    "npy": npy,
    "checkpoint": checkpoint,
    "adapter": adapter,
    "hub_name": lambda: [b"hf://a/b@refs/pr/1:Q8_0", b"https://hf.co/a/b/blob/v%31/c/d.gguf?e"],
    "manifest": manifest,
    "fconst_order": fconst_order,
    "tokenizer": tokenizer,
    "pieces": pieces,
    "template": template,
    "tower": tower,
}
