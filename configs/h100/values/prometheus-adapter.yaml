prometheus:
  url: http://kube-prometheus-stack-prometheus.monitoring.svc

# Lets a HorizontalPodAutoscaler scale a model server on how busy its GPUs are.
rules:
  default: false
  custom:
    - seriesQuery: DCGM_FI_DEV_GPU_UTIL{pod!=""}
      resources:
        template: <<.Resource>>
      name:
        as: gpu_utilization
      metricsQuery: avg by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
