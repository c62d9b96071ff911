site_name: wring_jax
site_description: Measure the bias of vision-language and word embeddings, remove it, and see what else moved.
# The built site opens from a folder, with no server and no network.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/doctest_blocks.py]
            heading_level: 2
            show_root_heading: true
            show_if_no_docstring: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters: ["!^_"]
nav:
  - index.md
  - explorer.md
  - Images and text:
      - data.md
      - embedding.md
      - audit.md
      - methods.md
      - deploying.md
      - classification.md
      - experiments.md
      - results.md
      - theory.md
  - Words:
      - words.md
      - words-measures.md
      - words-files.md
      - words-results.md
      - words-contextual.md
      - words-training.md
  - Reference:
      - api.md
      - limits.md
      - performance.md
      - adding-a-method.md
      - architecture.md
  - File formats:
      - formats/store.md
      - formats/results.md
      - formats/debiaser.md
