# A namespace for boxes, and the least that a Gateway needs in it. Keep nothing else here: whoever may create pods
# can read the namespace's secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: outrigger
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gateway
  namespace: outrigger
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gateway
  namespace: outrigger
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  # kubectl uses `get` for exec over WebSockets, and `create` for the older protocol.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gateway
  namespace: outrigger
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gateway
subjects:
  - kind: ServiceAccount
    name: gateway
    namespace: outrigger
