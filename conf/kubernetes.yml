# gridflow on Kubernetes. Copy this file to ./gridflow.yml for one project, into ~/.config/gridflow/ for one user
# or into /etc/gridflow/ for the site. docs/configuration.md lists every setting.
cluster:
  queue_manager: kubernetes
  # Fail, instead of running on the login node, if the cluster cannot be used.
  fallback: error
  # For statements that declare no container. It needs bash.
  kubernetes_image: debian:12

  # For jobs that ask for none. Memory counts per thread.
  memory_default: 2G
  walltime: 12:00:00

  # Left out, the namespace is that of the kubeconfig's context.
  # kubernetes_namespace: lab01
  # kubernetes_service_account: pipelines
  # SOURCE:MOUNT[:ro], where SOURCE is a claim, /a/host/folder, nfs://server/export, secret/NAME or configmap/NAME.
  # kubernetes_volumes: lab-data:/data, nfs://filer/refs:/refs:ro
  # A pod gets only the variables that are named here.
  # kubernetes_variables: LANG,TZ
  # The resource that counts GPUs.
  # gpu_resource: nvidia.com/gpu
