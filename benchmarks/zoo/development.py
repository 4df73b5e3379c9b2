"""The networks that perfcast is developed against."""

from functools import partial
from itertools import pairwise

import rewrites
import torch
import transformers
from recipe import OneOutput, Recipe
from torch import nn
from torchvision import models


class UNet(nn.Module):
    """An encoder and decoder with skips. `block(a, b)` and `up(a, b)` map a channels to b."""

    def __init__(self, widths, block, pool, up, head):
        super().__init__()
        self.down = nn.ModuleList(block(a, b) for a, b in pairwise(widths))
        rising = list(pairwise(reversed(widths[1:])))
        self.up = nn.ModuleList(up(a, b) for a, b in rising)
        self.merge = nn.ModuleList(block(2 * b, b) for _, b in rising)
        self.pool, self.head = pool, head

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = self.pool(skips[-1])
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


def double_conv(conv, norm, activation, a, b):
    first, second = conv(a, b, 3, padding=1), conv(b, b, 3, padding=1)
    return nn.Sequential(first, norm(b), activation(), second, norm(b), activation())


def unet_2d():
    block = partial(double_conv, nn.Conv2d, partial(nn.InstanceNorm2d, affine=True), nn.LeakyReLU)
    up = partial(nn.ConvTranspose2d, kernel_size=2, stride=2)
    return UNet([3, 32, 64, 128, 256], block, nn.MaxPool2d(2), up, nn.Conv2d(32, 4, 1))


def unet_3d():
    def up(a, b):
        return nn.Sequential(nn.Conv3d(a, b, 1), nn.Upsample(scale_factor=2, mode="trilinear"))

    block = partial(double_conv, nn.Conv3d, nn.BatchNorm3d, nn.ReLU)
    return UNet([1, 16, 32, 64], block, nn.MaxPool3d(2), up, nn.Conv3d(16, 3, 1))


def lraspp():
    return OneOutput(models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), ["input"], "out")


def m5():
    """Dai et al. 2016, "Very deep convolutional neural networks for raw waveforms"."""
    layers = []
    for a, b, kernel, stride in [(1, 128, 80, 4), (128, 128, 3, 1), (128, 256, 3, 1), (256, 512, 3, 1)]:
        layers += [nn.Conv1d(a, b, kernel, stride), nn.BatchNorm1d(b), nn.ReLU(), nn.MaxPool1d(4)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(512, 10))


class Tagger(nn.Module):
    def __init__(self, cell=nn.LSTM, width=256, directions=2):
        super().__init__()
        self.embed = nn.Embedding(10_000, 128)
        self.recur = cell(128, width, num_layers=2, batch_first=True, bidirectional=directions == 2)
        self.head = nn.Linear(directions * width, 17)

    def forward(self, ids):
        states, _ = self.recur(self.embed(ids))
        return self.head(states).log_softmax(-1)


def style_net():
    def conv(a, b, kernel=3, stride=1):
        return [nn.ReflectionPad2d(kernel // 2), nn.Conv2d(a, b, kernel, stride), nn.GroupNorm(8, b)]

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    return nn.Sequential(
        *[*conv(3, 32, 9), nn.PReLU(32)],
        *[*conv(32, 64, stride=2), nn.PReLU(64)],
        *[*conv(64, 128, stride=2), nn.PReLU(128)],
        *[Residual(*conv(128, 128), nn.PReLU(), *conv(128, 128)) for _ in range(3)],
        *[nn.Upsample(scale_factor=2), *conv(128, 64), nn.PReLU(64)],
        *[*conv(64, 128), nn.PixelShuffle(2), nn.PReLU(32)],
        *[nn.ReflectionPad2d(4), nn.Conv2d(32, 3, 9), nn.Tanh()],
    )


def llama_network():
    config = transformers.LlamaConfig(
        vocab_size=8000,
        hidden_size=512,
        intermediate_size=1408,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=2,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config)


def llama():
    return OneOutput(llama_network(), list(TEXT), "logits")


class LlamaStep(nn.Module):
    """One new token, given each layer's past keys and values."""

    def __init__(self):
        super().__init__()
        self.network = llama_network()

    def forward(self, ids, *past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.network(ids, past_key_values=cache, use_cache=True).logits
        return logits, *[tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def bert():
    config = transformers.BertConfig(
        vocab_size=8000, hidden_size=256, intermediate_size=1024, num_hidden_layers=4, num_attention_heads=4
    )
    return OneOutput(transformers.BertModel(config), list(TEXT), "last_hidden_state")


class ClassicBertLayer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def split(self, x):
        return x.view(*x.shape[:2], self.heads, self.head_width).permute(0, 2, 1, 3)

    def forward(self, x, bias):
        query, key, value = (self.split(project(x)) for project in (self.query, self.key, self.value))
        weights = (query @ key.transpose(-1, -2) / self.head_width**0.5 + bias).softmax(-1)
        context = (weights @ value).permute(0, 2, 1, 3)
        context = context.reshape(*context.shape[:2], self.heads * self.head_width)
        x = self.attention_norm(self.out(context) + x)
        return self.mlp_norm(self.mlp(x) + x)


class ClassicBert(nn.Module):
    """BERT as transformers 4 traced it, the pattern that ONNX Runtime's offline fusions match."""

    def __init__(self, width=256):
        super().__init__()
        self.words, self.positions = nn.Embedding(8000, width), nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(ClassicBertLayer(width, 4) for _ in range(4))
        self.register_buffer("position_ids", torch.arange(512)[None])

    def forward(self, ids, mask):
        bias = (1.0 - mask[:, None, None, :].float()) * -10000.0
        x = self.norm(self.words(ids) + self.positions(self.position_ids[:, : ids.shape[1]]))
        for layer in self.layers:
            x = layer(x, bias)
        return x


IMAGE = {"image": [1, 3, 224, 224]}
SMALL_IMAGE = {"image": [1, 3, 128, 128]}
TOKENS = {"input_ids": [1, 64]}
TEXT = {"input_ids": [1, 128], "attention_mask": [1, 128]}
TEXT_BATCH = {"input_ids": [2, 96], "attention_mask": [2, 96]}
STEP = {"input_ids": [1, 1]} | {f"past_{k}_{i}": [1, 2, 255, 64] for i in range(4) for k in ("key", "value")}
FREE = {0: "batch", 1: "sequence"}
BLOCKS = frozenset({models.resnet.BasicBlock})

RECIPES = [
    Recipe("unet_2d", "segmentation", unet_2d, SMALL_IMAGE),
    Recipe("unet_3d", "segmentation", unet_3d, {"volume": [1, 1, 32, 48, 48]}, "dynamo"),
    Recipe("lraspp", "segmentation", lraspp, {"image": [1, 3, 320, 320]}, "dynamo"),
    Recipe("r3d_18", "video", models.video.r3d_18, {"clip": [1, 3, 8, 64, 64]}),
    Recipe("m5", "audio", m5, {"waveform": [1, 1, 32000]}),
    Recipe("bilstm_torchscript", "recurrent", Tagger, TOKENS),
    Recipe("bilstm_dynamo", "recurrent", Tagger, TOKENS, "dynamo"),
    Recipe("gru", "recurrent", partial(Tagger, nn.GRU, 384, 1), {"input_ids": [4, 100]}),
    Recipe("llama_torchscript", "language", llama, TEXT),
    Recipe("llama_dynamo", "language", llama, TEXT, "dynamo"),
    Recipe("llama_step", "language", LlamaStep, STEP, "dynamo"),
    Recipe("llama_opset23", "language", llama, TEXT, "dynamo", opset=23),
    Recipe("bert_dynamo", "language", bert, TEXT, "dynamo"),
    Recipe("bert_free_dynamo", "language", bert, TEXT_BATCH, "dynamo", free_axes=FREE),
    Recipe("bert_free_torchscript", "language", bert, TEXT_BATCH, free_axes=FREE),
    Recipe("bert_fused", "language", ClassicBert, TEXT, free_axes=FREE, rewrite=rewrites.fuse_bert),
    Recipe("swin_t", "vision", models.swin_t, IMAGE),
    Recipe("style_torchscript", "vision", style_net, SMALL_IMAGE),
    Recipe("style_dynamo", "vision", style_net, SMALL_IMAGE, "dynamo"),
    Recipe("resnet18_functions", "vision", models.resnet18, IMAGE, functions=BLOCKS),
    Recipe("resnet18_qdq", "quantised", models.resnet18, IMAGE, rewrite=rewrites.qdq_int8),
    Recipe("resnet18_qdq_uint8", "quantised", models.resnet18, IMAGE, rewrite=rewrites.qdq_uint8),
    Recipe("resnet18_qoperator", "quantised", models.resnet18, IMAGE, rewrite=rewrites.qoperator),
    Recipe("resnet18_dynamic", "quantised", models.resnet18, IMAGE, rewrite=rewrites.dynamic_uint8),
    Recipe("mobilenet_v2_qdq", "quantised", models.mobilenet_v2, IMAGE, rewrite=rewrites.qdq_int8),
    Recipe("mobilenet_v2_qdq_uint8", "quantised", models.mobilenet_v2, IMAGE, rewrite=rewrites.qdq_uint8),
    Recipe("bilstm_dynamic", "quantised", Tagger, {"input_ids": [1, 128]}, rewrite=rewrites.dynamic_int8),
    Recipe("llama_4bit", "quantised", llama, TEXT, rewrite=rewrites.four_bit),
]
