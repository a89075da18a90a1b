#!/bin/bash
# Builds model.nb and libnn_model.so for KSNN with Khadas's SDK (khadas/aml_npu_sdk), on a PC.
#
#     bash ksnn.sh PATH/TO/aml_npu_sdk [CHIP]
#
# pegasus.sh says how to tell the CHIP.
set -euo pipefail
chip="@CHIP@"
inputs="@INPUTS@"
input_sizes="@INPUT_SIZES@"
with_batch="@WITH_BATCH@"
outputs="@OUTPUTS@"
means="@MEANS@"
samples="@SAMPLES@"

case ${2:-$chip} in
VIPNANOQI_PID0X88) board=VIM3 ;;
VIPNANOQI_PID0X99) board=VIM3L ;;
*) echo "KSNN builds only for VIPNANOQI_PID0X88 and VIPNANOQI_PID0X99. Use pegasus.sh." >&2 && exit 1 ;;
esac
here=$(cd -- "$(dirname -- "$0")" && pwd)
cd -- "${1:?Name the folder of aml_npu_sdk.}/acuity-toolkit/python"

# The tool wants lists of names quoted twice, and the dataset's paths can have no space in them.
work=$(mktemp -d /tmp/graphfix.XXXXXX)
trap 'rm -r "$work"' EXIT
ln -s "$here/model.onnx" "$here/calibration" "$work"
sed "s|calibration/|$work/calibration/|g" "$here/dataset.txt" >"$work/dataset.txt"
ports=(--outputs "'$outputs'")
if [[ $inputs == *" "* ]]; then
    ports+=(--inputs "'$inputs'" --input-size-list "$input_sizes" --size-with-batch "$with_batch")
fi

./convert --model-name graphfix --platform onnx --model "$work/model.onnx" "${ports[@]}" --mean-values "$means" \
    --quantized-dtype asymmetric_affine --source-files "$work/dataset.txt" --iterations "$samples" \
    --kboard "$board" --print-level 1

mv outputs/graphfix/graphfix.nb "$here/model.nb"
mv outputs/graphfix/libnn_graphfix.so "$here/libnn_model.so"
