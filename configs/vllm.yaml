# A model that you serve yourself, under the name that this file expects:
#   vllm serve Qwen/Qwen3-Coder-30B-A3B-Instruct --served-model-name coder --max-model-len 65536 \
#     --enable-auto-tool-choice --tool-call-parser qwen3_coder
# For another host, add: --set models.default.base_url=http://HOST:8000/v1
models:
  default:
    name: vllm:coder
    base_url: http://127.0.0.1:8000/v1
    context_tokens: 65536
