apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: schedmon
resources: [namespace.yaml, daemonset.yaml]
images:
  - name: localhost/schedmon
    # The image that you built from deploy/Containerfile.
    newName: localhost/schedmon
