"""Builds the corpus of 21 models: python -m benchmarks.corpus FOLDER

A model whose name ends in _tail has parts that depend on the data, which no NPU runs, so it needs a split.
"""

import numpy as np
import timm
import transformers
from PIL import Image, ImageDraw
from torchvision import models
from torchvision.models import detection, segmentation

from benchmarks import networks
from benchmarks.building import IMAGE, Field, build_all, command_line, exported, ppocr
from fixtures.export import Detections

SMALL_IMAGE = (1, 3, 128, 128)
TEXT = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "vocab_size": 500,
}
DETECTOR = {"weights_backbone": None, "num_classes": 3, "min_size": 160, "max_size": 160}


def bert():
    return Field(transformers.BertModel(transformers.BertConfig(**TEXT)), "last_hidden_state")


def llama():
    config = transformers.LlamaConfig(num_key_value_heads=2, use_cache=False, **TEXT)
    return Field(transformers.LlamaForCausalLM(config), "logits")


def segformer():
    config = transformers.SegformerConfig(depths=[1] * 4)
    return Field(transformers.SegformerForSemanticSegmentation(config), "logits")


def whisper_encoder():
    sizes = {"d_model": 96, "encoder_layers": 2, "encoder_ffn_dim": 192, "max_source_positions": 100}
    config = transformers.WhisperConfig(init_std=0.1, **sizes)
    return Field(transformers.WhisperModel(config).encoder, "last_hidden_state")


def lraspp():
    return Field(segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), "out")


def swin():
    return models.SwinTransformer([4, 4], 48, [2, 2], [3, 6], [7, 7], num_classes=100)


def vit():
    return models.VisionTransformer(128, 16, 3, 3, 96, 192, num_classes=100)


def faster_rcnn():
    return Detections(detection.fasterrcnn_resnet50_fpn(**DETECTOR))


def retinanet():
    return Detections(detection.retinanet_resnet50_fpn(score_thresh=0.0, detections_per_img=20, **DETECTOR))


def text_detector(path):
    """Its sample is printed text: on noise it answers zero everywhere, and any result would match."""
    path.write_bytes(ppocr("det"))
    page = Image.new("RGB", (160, 160), "white")
    text = "Platform 12\nto the north\nleaves 08:45\nMind the gap"
    ImageDraw.Draw(page).text((6, 6), text, "black", font_size=24, spacing=12)
    np.savez(path.with_suffix(".npz"), x=np.asarray(page, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1)


def text_recogniser(path):
    path.write_bytes(ppocr("rec"))
    np.savez(path.with_suffix(".npz"), x=np.random.default_rng(0).uniform(-1, 1, (1, 3, 48, 320)).astype(np.float32))


BUILDERS = {
    "jde_op11": exported(networks.jde, (1, 3, 160, 288), opset=11, dynamic_batch=True),
    "jde_dynamo": exported(networks.jde, (1, 3, 160, 288)),
    "yolox_op11": exported(networks.yolox, (1, 3, 256, 256), opset=11),
    "yolox_dynamo": exported(networks.yolox, (1, 3, 256, 256)),
    "superpoint_op16": exported(networks.superpoint, (1, 1, 120, 160), opset=16),
    "colouriser_dynamo": exported(networks.colouriser, (1, 1, 128, 128)),
    "mobilenetv3_dynamo": exported(models.mobilenet_v3_small, IMAGE),
    "shufflenet_op17": exported(models.shufflenet_v2_x0_5, IMAGE, opset=17, dynamic_batch=True),
    "convnext_dynamo": exported(lambda: timm.create_model("convnext_atto"), SMALL_IMAGE),
    "mobilevit_op17": exported(lambda: timm.create_model("mobilevit_xxs"), SMALL_IMAGE, opset=17),
    "lraspp_dynamo": exported(lraspp, SMALL_IMAGE),
    "vit_dynamo": exported(vit, SMALL_IMAGE),
    "swin_op17": exported(swin, (1, 3, 112, 112), opset=17),
    "segformer_dynamo": exported(segformer, SMALL_IMAGE),
    "bert_dynamo": exported(bert, (1, 32), vocabulary=TEXT["vocab_size"]),
    "llama_dynamo": exported(llama, (1, 32), vocabulary=TEXT["vocab_size"]),
    "whisper_dynamo": exported(whisper_encoder, (1, 80, 200)),
    "ppocr_det": text_detector,
    "ppocr_rec": text_recogniser,
    "fasterrcnn_tail": exported(faster_rcnn, (1, 3, 160, 160), opset=17),
    "retinanet_tail": exported(retinanet, (1, 3, 160, 160), opset=17),
}

if __name__ == "__main__":
    build_all(BUILDERS, command_line(__doc__, BUILDERS).parse_args())
