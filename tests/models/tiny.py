"""Randomly initialized models of real architectures, small enough to create in each test."""

from pathlib import Path

import tokenizers
import torch
import transformers

from cvr_llm.models import hub
from tests.helpers import SMALL_REASONER

DIMENSIONS = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}


def load_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(
        hub.fetch_model(SMALL_REASONER.removeprefix("hf:"))
    )


def save_language_model(directory, kind="llama", seed=0, dtype=torch.float32, edit=None, **config):
    """Save a causal LM to `directory`, after an optional `edit(model, tokenizer)`."""
    transformers.set_seed(seed)
    tokenizer = load_tokenizer()
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), **DIMENSIONS | config
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False)
    if edit:
        edit(model, tokenizer)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def save_qwen_vl(directory):
    """Save a Qwen2-VL model to `directory`."""
    transformers.set_seed(0)
    tokenizer = load_tokenizer()
    vision_tokens = {
        "vision_start_token_id": "<|vision_start|>",
        "vision_end_token_id": "<|vision_end|>",
        "image_token_id": "<|image_pad|>",
        "video_token_id": "<|video_pad|>",
    }
    tokenizer.add_tokens(list(vision_tokens.values()), special_tokens=True)
    template = (
        "{% for part in messages[-1].content %}"
        "{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}\nReply:"
    )
    image_processor = transformers.Qwen2VLImageProcessor(
        size={"shortest_edge": 3136, "longest_edge": 12_845_056}
    )
    processor = transformers.Qwen2VLProcessor(
        image_processor, tokenizer, transformers.Qwen2VLVideoProcessor(), template
    )
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}
    special_token_ids = {
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    config = transformers.Qwen2VLConfig(
        text_config=DIMENSIONS
        | special_token_ids
        | {"vocab_size": len(tokenizer), "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 64, "num_heads": 2},
        **{name: tokenizer.convert_tokens_to_ids(token) for name, token in vision_tokens.items()},
    )
    transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return str(directory)


def read_template(name):
    return (Path(__file__).parent / "templates" / f"{name}.jinja").read_text("utf-8")


def create_byte_tokenizer(special_tokens, added_tokens=(), **named_tokens):
    """Return a tokenizer with one token for each byte, followed by a model's own tokens."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    vocabulary = {byte: index for index, byte in enumerate(sorted(byte_level.alphabet()))}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    backend.pre_tokenizer = byte_level(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(special_tokens.split())
    backend.add_tokens(list(added_tokens))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **named_tokens)


def create_qwen_tokenizer():
    return create_byte_tokenizer(
        "<|endoftext|> <|im_start|> <|im_end|> <|vision_start|> <|vision_end|> <|image_pad|>"
        " <|video_pad|>",
        [
            "<tool_call>",
            "</tool_call>",
            "<tool_response>",
            "</tool_response>",
            "<think>",
            "</think>",
        ],
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
    )


def save_qwen3(directory, template):
    """Save a text-only Qwen3 model, which is exported to ONNX unless `exact`."""
    tokenizer = create_qwen_tokenizer()
    tokenizer.chat_template = template
    config = transformers.Qwen3Config(vocab_size=len(tokenizer), head_dim=32, **DIMENSIONS)
    transformers.Qwen3ForCausalLM(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)


def save_qwen3_5(directory, template):
    """Save a Qwen3.5 model. Its config's EOS token is not the one that ends a turn."""
    tokenizer = create_qwen_tokenizer()
    image_processor = transformers.Qwen2VLImageProcessor(
        size={"shortest_edge": 4096, "longest_edge": 65_536}, patch_size=16
    )
    processor = transformers.Qwen3VLProcessor(
        image_processor, tokenizer, transformers.Qwen3VLVideoProcessor(), template
    )
    rope = {"rope_type": "default", "partial_rotary_factor": 1.0, "mrope_section": [4, 6, 6]}
    text_config = DIMENSIONS | {
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.pad_token_id,
        "head_dim": 32,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "rope_parameters": rope,
    }
    vision_config = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = transformers.Qwen3_5Config(
        text_config=text_config,
        vision_config=vision_config | {"out_hidden_size": 64},
        image_token_id=processor.image_token_id,
        video_token_id=processor.video_token_id,
        vision_start_token_id=processor.vision_start_token_id,
        vision_end_token_id=processor.vision_end_token_id,
    )
    transformers.Qwen3_5ForConditionalGeneration(config).save_pretrained(directory)
    processor.save_pretrained(directory)


def save_gemma4(directory, template):
    """Save a Gemma 4 model."""
    tokenizer = create_byte_tokenizer(
        "<pad> <eos> <bos> <|tool> <tool|> <|tool_call> <tool_call|> <|tool_response>"
        ' <tool_response|> <|"|> <|think|> <|channel> <channel|> <|turn> <turn|>',
        pad_token="<pad>",
        eos_token="<eos>",
        bos_token="<bos>",
        extra_special_tokens={
            "image_token": "<|image|>",
            "boi_token": "<|image>",
            "eoi_token": "<image|>",
            "audio_token": "<|audio|>",
            "boa_token": "<|audio>",
            "eoa_token": "<audio|>",
        },
    )
    processor = transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessor(max_soft_tokens=70),
        tokenizer,
        transformers.Gemma4VideoProcessor(),
        template,
    )
    text_config = DIMENSIONS | {
        "vocab_size": len(tokenizer),
        "vocab_size_per_layer_input": len(tokenizer),
        "hidden_size_per_layer_input": 8,
        "head_dim": 32,
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": tokenizer.convert_tokens_to_ids(["<eos>", "<turn|>", "<|tool_response>"]),
    }
    config = transformers.Gemma4Config(
        text_config=text_config,
        vision_config=DIMENSIONS | {"head_dim": 32, "position_embedding_size": 64},
        image_token_id=processor.image_token_id,
        video_token_id=processor.video_token_id,
    )
    transformers.Gemma4ForConditionalGeneration(config).save_pretrained(directory)
    processor.save_pretrained(directory)


def save_lfm2_vl(directory, template):
    """Save an LFM2-VL model."""
    tokenizer = create_byte_tokenizer(
        "<|pad|> <|startoftext|> <|im_start|> <|im_end|> <|tool_call_start|> <|tool_call_end|>"
        " <image> <|image_start|> <|image_end|> <|img_thumbnail|>",
        pad_token="<|pad|>",
        bos_token="<|startoftext|>",
        eos_token="<|im_end|>",
    )
    processor = transformers.Lfm2VlProcessor(
        transformers.Lfm2VlImageProcessor(), tokenizer, template
    )
    config = transformers.Lfm2VlConfig(
        text_config=DIMENSIONS
        | {
            "vocab_size": len(tokenizer),
            "layer_types": ["conv", "full_attention"],
            "eos_token_id": tokenizer.eos_token_id,
        },
        vision_config={
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        },
        image_token_id=processor.image_token_id,
        projector_hidden_size=16,
    )
    transformers.Lfm2VlForConditionalGeneration(config).save_pretrained(directory)
    processor.save_pretrained(directory)


def save_chat_model(directory, template_name):
    """Save a model of the architecture that the released template `template_name` belongs to."""
    savers = {
        "qwen3": save_qwen3,
        "qwen3_5_nothink": save_qwen3_5,
        "gemma4": save_gemma4,
        "gemma4_v10": save_gemma4,
        "lfm2_2_5_vl": save_lfm2_vl,
    }
    transformers.set_seed(0)
    savers[template_name](directory, read_template(template_name))
    return str(directory)
