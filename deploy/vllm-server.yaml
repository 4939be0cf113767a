# For `vllm serve --config`, under systemd, Compose and Kubernetes alike. configs/vllm.yaml is the client's side.
# The weights take 61 GB, so this needs one 80 GB GPU.
model: Qwen/Qwen3-Coder-30B-A3B-Instruct
served-model-name: coder
port: 8000
max-model-len: 65536
enable-auto-tool-choice: true
tool-call-parser: qwen3_xml
