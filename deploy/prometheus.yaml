# For Compose, whose DNS gives an address for each replica.
global:
  scrape_interval: 15s
scrape_configs:
  - job_name: upslope
    dns_sd_configs:
      - {names: [controller, worker, gpu-worker], type: A, port: 9464}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: service}
  - job_name: vllm
    dns_sd_configs:
      - {names: [vllm], type: A, port: 8000}
