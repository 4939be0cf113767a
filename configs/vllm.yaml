# A model that you serve yourself, under the name that this file expects. With the `vllm` extra, on an 80 GB GPU:
#   vllm serve Qwen/Qwen3-Coder-30B-A3B-Instruct --served-model-name coder --host 127.0.0.1 --max-model-len 65536 \
#     --enable-auto-tool-choice --tool-call-parser qwen3_xml
# Everything in deploy/ serves the same. If the server has a key, set VLLM_API_KEY here too. A server with a key or a
# public address may cost money, so then add its price, or: --set models.default.price=free
# For another host, add: --set models.default.base_url=http://HOST:8000/v1 (under Compose and Kubernetes, HOST is vllm)
models:
  default:
    name: vllm:coder
    base_url: http://127.0.0.1:8000/v1
    context_tokens: 65536
