"""Builds four full-size models, for timing: python -m benchmarks.large FOLDER"""

import transformers
from torchvision import models

from benchmarks.building import IMAGE, Field, build_all, command_line, exported


def bert_base():
    return Field(transformers.BertModel(transformers.BertConfig()), "last_hidden_state")


BUILDERS = {
    "resnet50_op17": exported(models.resnet50, IMAGE, opset=17, dynamic_batch=True),
    "swin_t_op17": exported(models.swin_t, IMAGE, opset=17),
    "vit_b_dynamo": exported(models.vit_b_16, IMAGE),
    "bert_base_dynamo": exported(bert_base, (1, 128), vocabulary=30000),
}

if __name__ == "__main__":
    build_all(BUILDERS, command_line(__doc__, BUILDERS).parse_args())
