# rankpin's recipe, and this checkout as its source.
repos:
  rankpin: ../recipes/spack_repo/rankpin
develop:
  py-rankpin:
    spec: py-rankpin@=0.1.0
    path: ../..
