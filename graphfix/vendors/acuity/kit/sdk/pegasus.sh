#!/bin/bash
# Builds network_binary.nb and its C project with Khadas's SDK (khadas/aml_npu_sdk), on a PC.
#
#     bash pegasus.sh PATH/TO/aml_npu_sdk [CHIP]
#
# `grep Serial /proc/cpuinfo` on the board tells the CHIP, by the serial's first four characters:
#     290b  VIPNANOQI_PID0X88  VIM3
#     290a  VIPNANOQI_PID0X7D  VIM3, with the first revision of its chip
#     2b0a  VIPNANOQI_PID0X99  VIM3L
set -euo pipefail
chip="@CHIP@"
inputs="@INPUTS@"
input_sizes="@INPUT_SIZES@"
with_batch="@WITH_BATCH@"
outputs="@OUTPUTS@"
means="@MEANS@"
samples="@SAMPLES@"

tools=$(cd -- "${1:?Name the folder of aml_npu_sdk.}/acuity-toolkit/bin" && pwd)
chip=${2:-$chip}
: "${chip:?Name the chip after the folder of aml_npu_sdk.}"
cd -- "$(dirname -- "$0")"
mkdir -p pegasus
cd pegasus
ln -sfn ../calibration calibration
cp ../dataset.txt .

# Naming the ports keeps them in order.
ports=(--outputs "$outputs")
if [[ $inputs == *" "* ]]; then
    ports+=(--inputs "$inputs" --input-size-list "$input_sizes" --size-with-batch "$with_batch")
fi
"$tools/pegasus" import onnx --model ../model.onnx --output-model model.json --output-data model.data "${ports[@]}"

"$tools/pegasus" generate inputmeta --model model.json --input-meta-output model_inputmeta.yml \
    --channel-mean-value "$means" --source-file dataset.txt
# The samples are the inputs themselves, and must not be treated as pictures.
sed -i 's/category: image/category: undefined/; s/reverse_channel: true/reverse_channel: false/' model_inputmeta.yml

"$tools/pegasus" quantize --model model.json --model-data model.data --with-input-meta model_inputmeta.yml \
    --quantizer asymmetric_affine --qtype uint8 --iterations "$samples" --rebuild

"$tools/pegasus" export ovxlib --model model.json --model-data model.data --with-input-meta model_inputmeta.yml \
    --model-quantize model.quantize --dtype quantized --optimize "$chip" --viv-sdk "$tools/vcmdtools" --pack-nbg-unify

echo "The result is in sdk/pegasus_nbg_unify."
