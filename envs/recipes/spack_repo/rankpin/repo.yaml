repo:
  namespace: rankpin
  api: v2.2
