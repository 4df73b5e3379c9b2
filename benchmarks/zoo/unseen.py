"""The held-out networks. Whoever tunes perfcast should score them before reading this file."""

from functools import partial

import timm
import transformers
from recipe import OneOutput, Recipe
from torch import nn
from torchvision import models


def from_config(model_class: str, keywords, output: str, **settings):
    """Return a builder of a transformers architecture with random weights."""

    def build():
        architecture = getattr(transformers, model_class)
        return OneOutput(architecture(architecture.config_class(**settings)), list(keywords), output)

    return build


def deeplab():
    return OneOutput(models.segmentation.deeplabv3_resnet50(weights_backbone=None), ["x"], "out")


class SegNet(nn.Module):
    """SegNet-Basic (Badrinarayanan et al. 2017), the variant with bilinear upsampling."""

    def __init__(self):
        super().__init__()
        layers = []
        for channels in (3, 64, 64, 64):
            layers += [nn.Conv2d(channels, 64, 7, padding=3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)]
        for _ in range(4):
            layers += [nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(64, 64, 7, padding=3)]
            layers += [nn.BatchNorm2d(64)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(64, 11, 1))

    def forward(self, x):
        return self.layers(x).softmax(1)


class Crnn(nn.Module):
    """Shi et al. 2015, text recognition."""

    def __init__(self):
        super().__init__()
        square, tall = nn.MaxPool2d(2), nn.MaxPool2d(2, (2, 1), (0, 1))
        layers, a = [], 1
        for b, pool in [(64, square), (128, square), (256, None), (256, tall), (512, None), (512, tall)]:
            layers += [nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), pool or nn.Identity()]
            a = b
        self.features = nn.Sequential(*layers, nn.Conv2d(512, 512, 2), nn.BatchNorm2d(512), nn.ReLU())
        self.recur = nn.ModuleList(nn.LSTM(width, 256, bidirectional=True) for width in (512, 256))
        self.project = nn.ModuleList(nn.Linear(512, width) for width in (256, 37))

    def forward(self, x):
        x = self.features(x).squeeze(2).permute(2, 0, 1)
        for recur, project in zip(self.recur, self.project, strict=True):
            x = project(recur(x)[0])
        return x.log_softmax(-1)


class DeepSpeech2(nn.Module):
    """Amodei et al. 2015, with three recurrent layers."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *[nn.Conv2d(1, 32, (41, 11), 2, (20, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)],
            *[nn.Conv2d(32, 32, (21, 11), (2, 1), (10, 5)), nn.BatchNorm2d(32), nn.Hardtanh(0, 20)],
        )
        self.recur = nn.ModuleList(nn.GRU(width, 512, bidirectional=True) for width in (32 * 41, 512, 512))
        self.norms = nn.ModuleList(nn.BatchNorm1d(512) for _ in self.recur)
        self.head = nn.Linear(512, 29, bias=False)

    def forward(self, x):
        x = self.features(x).flatten(1, 2).permute(2, 0, 1)
        for recur, norm in zip(self.recur, self.norms, strict=True):
            steps, batch, _ = x.shape
            x = recur(x)[0].view(steps * batch, 2, 512).sum(1)
            x = norm(x).view(steps, batch, 512)
        return self.head(x).softmax(-1)


class WordModel(nn.Module):
    """The medium language model of Zaremba et al. 2014."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10_000, 650), nn.Linear(650, 10_000)
        self.recur = nn.LSTM(650, 650, num_layers=2)

    def forward(self, ids):
        return self.head(self.recur(self.embed(ids))[0])


IMAGE = {"image": [1, 3, 224, 224]}
TEXT = {"input_ids": [1, 96], "attention_mask": [1, 96]}
TRANSLATION = TEXT | {"decoder_input_ids": [1, 32]}

segformer = from_config("SegformerForSemanticSegmentation", ["pixel_values"], "logits", num_labels=150)
timesformer = from_config(
    "TimesformerForVideoClassification",
    ["pixel_values"],
    "logits",
    image_size=112,
    num_frames=8,
    num_hidden_layers=3,
)
wav2vec2 = from_config("Wav2Vec2ForCTC", ["input_values"], "logits", num_hidden_layers=4)
spectrogram_transformer = from_config(
    "ASTForAudioClassification", ["input_values"], "logits", max_length=200, num_hidden_layers=3
)
t5 = from_config(
    "T5ForConditionalGeneration", TRANSLATION, "logits", num_layers=3, vocab_size=16_000, use_cache=False
)
gpt_neox = from_config(
    "GPTNeoXForCausalLM",
    TEXT,
    "logits",
    vocab_size=25_000,
    hidden_size=512,
    intermediate_size=2048,
    num_hidden_layers=6,
    num_attention_heads=8,
    use_cache=False,
)
deberta = from_config(
    "DebertaV2Model",
    TEXT,
    "last_hidden_state",
    vocab_size=32_000,
    hidden_size=384,
    intermediate_size=1536,
    num_hidden_layers=6,
    num_attention_heads=6,
    relative_attention=True,
    position_buckets=256,
    pos_att_type=["p2c", "c2p"],
    share_att_key=True,
    position_biased_input=False,
)


def hifigan():
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=256)
    return transformers.SpeechT5HifiGan(config)


def s3d():
    network = models.video.s3d()
    network.avgpool = nn.AvgPool3d((2, 4, 4), stride=1)  # Sized for 128-pixel frames.
    return network


def mixer():
    return timm.create_model("mixer_s16_224")


RECIPES = [
    Recipe("deeplabv3", "segmentation", deeplab, {"image": [1, 3, 128, 128]}),
    Recipe("segformer_b0", "segmentation", segformer, {"image": [1, 3, 256, 256]}, "dynamo"),
    Recipe("segnet_basic", "segmentation", SegNet, {"image": [1, 3, 128, 160]}, "dynamo"),
    Recipe("r2plus1d_18", "video", models.video.r2plus1d_18, {"clip": [1, 3, 8, 64, 64]}, "dynamo"),
    Recipe("s3d", "video", s3d, {"clip": [1, 3, 16, 128, 128]}),
    Recipe("timesformer", "video", timesformer, {"clip": [1, 8, 3, 112, 112]}),
    Recipe("wav2vec2", "audio", wav2vec2, {"waveform": [1, 32000]}),
    Recipe("ast", "audio", spectrogram_transformer, {"spectrogram": [1, 200, 128]}, "dynamo"),
    Recipe("hifigan", "audio", hifigan, {"spectrogram": [1, 48, 80]}),
    Recipe("crnn", "recurrent", Crnn, {"image": [1, 1, 32, 160]}, "dynamo"),
    Recipe("deepspeech2", "recurrent", DeepSpeech2, {"spectrogram": [1, 1, 161, 200]}),
    Recipe("word_lstm", "recurrent", WordModel, {"input_ids": [35, 2]}),
    Recipe("t5", "language", t5, TRANSLATION, "dynamo"),
    Recipe("gpt_neox", "language", gpt_neox, TEXT, "dynamo"),
    Recipe("deberta_v3", "language", deberta, TEXT),
    Recipe("inception_v3", "vision", partial(timm.create_model, "inception_v3"), {"image": [1, 3, 299, 299]}),
    Recipe("mixer_s16", "vision", mixer, IMAGE, "dynamo"),
    Recipe("mobilevit_s", "vision", partial(timm.create_model, "mobilevit_s"), {"image": [1, 3, 256, 256]}),
]
