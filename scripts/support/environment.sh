# Sourced by the other scripts: makes the development environment in .venv, and enters it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
[ -x "$root/.venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
export VIRTUAL_ENV="$root/.venv" PATH="$root/.venv/bin:$PATH"
unset PYTHONDONTWRITEBYTECODE  # or every test's subprocess compiles torch anew
[ -x "$root/.venv/bin/uv" ] || python -m pip install --quiet uv
(cd "$root" && uv pip install --quiet --editable ".[bench,dali,dicom,s3,ray,heif]" --group test)

# MosaicML Streaming asks for older NumPy and Transformers, and for every cloud's client, but works without them.
uv pip install --quiet brotli catalogue python-snappy zstd
uv pip install --quiet --no-deps mosaicml-streaming

# Ultralytics and FFCV ask for OpenCV's desktop build, which needs a display's libraries.
uv pip install --quiet opencv-python-headless polars faster-coco-eval
uv pip install --quiet --no-deps ultralytics
if pkg-config --exists opencv4 libturbojpeg 2>/dev/null; then
  uv pip install --quiet assertpy fastargs pandas pytorch-pfn-extras terminaltables tqdm
  uv pip install --quiet --no-deps ffcv
else
  echo "Leaving out FFCV: it needs pkg-config, libopencv-dev and libturbojpeg0-dev." >&2
fi
