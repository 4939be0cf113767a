apiVersion: v1
kind: Namespace
metadata:
  name: upslope
  labels:
    # Every pod meets `restricted` but the GPU worker's, for its unmasked /proc and AppArmor profile.
    # Without that one, make this `enforce`.
    pod-security.kubernetes.io/warn: restricted
