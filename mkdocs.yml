site_name: wring_jax
site_description: Measure the bias of vision-language and word embeddings, remove it, and see what else moved.
# Zensical builds the site, which opens from a folder, with no server and no network.
theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.integrate]
extra:
  polyfills: [assets/iframe-worker.js]
extra_css: [assets/site.css]
exclude_docs: |
  *.py
  __pycache__/
validation:
  invalid_links: true
  invalid_link_anchors: true
plugins:
  - search:
      # A colon inside a word does not split it, so that wring:text is found whole.
      separator: '[\s\-_,!=\[\]()"`/]+|:(?!\w)|\.(?!\d)|&[lg]t;'
  - offline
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
  - Start: index.md
  - Audit my model:
      - your-model.md
      - data.md
      - embedding.md
      - audit.md
      - classification.md
      - explorer.md
  - Fix my search:
      - methods.md
      - deploying.md
      - named-groups.md
  - Write a method:
      - adding-a-method.md
  - Reproduce the papers:
      - experiments.md
      - results.md
      - theory.md
      - words-results.md
  - Words:
      - words.md
      - words-measures.md
      - words-files.md
      - words-contextual.md
      - words-training.md
  - Reference:
      - api.md
      - limits.md
      - performance.md
      - architecture.md
      - File formats:
          - formats/store.md
          - formats/results.md
          - formats/debiaser.md
