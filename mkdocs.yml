site_name: widecaps_jax
site_description: Capsule networks in JAX and Flax
site_dir: build/site
use_directory_urls: false  # So that the site also opens from the disk.
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
not_in_nav: /source/
watch: [README.md, widecaps_jax]

theme:
  name: readthedocs
  highlightjs: false  # It would come from another host.

extra_css: [manual.css]

nav:
  - Start: index.md
  - Tutorials: [first-steps.md, study.md]
  - Your data: [data.md, signals.md, segmentation.md, splits.md]
  - Models: [training.md, pretrained.md, using.md, evaluate.md]
  - Research: [extending.md, routing.md, sweeps.md, symmetry.md]
  - Explanation: [primer.md, architecture.md, results.md, speed.md]
  - Reference: [configs.md, api.md, contributing.md]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            heading_level: 2
            members_order: __all__
            separate_signature: true
            show_if_no_docstring: true  # A Flax module's fields are its arguments.
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_", "^__call__$"]
            merge_init_into_class: true
