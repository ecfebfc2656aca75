site_name: official_bert
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from another host
strict: true
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - quickstart.md
  - Guides:
      - guides/models.md
      - guides/data.md
      - guides/classification.md
      - guides/small-data.md
      - guides/labelling.md
      - guides/tagging.md
      - guides/relations.md
      - guides/coreference.md
      - guides/question-answering.md
      - guides/multiple-choice.md
      - guides/summarization.md
      - guides/correction.md
      - guides/vectors.md
      - guides/search.md
      - guides/training.md
      - guides/evaluation.md
      - guides/hardware.md
      - guides/distillation.md
      - guides/pretraining.md
      - guides/pretraining-data.md
      - guides/python.md
      - guides/server.md
      - guides/export.md
      - guides/from-2018.md
  - Reference:
      - reference/flags.md
      - reference/python.md
      - reference/formats.md
      - results.md
      - performance.md
  - design.md
