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

nav:
  - Start: index.md
  - Your own images: [study.md, data.md, layouts.md, splits.md, backbones.md]
  - Training: [training.md, configs.md]
  - Your own ideas: [extending.md, routing.md, symmetry.md]
  - Using a model:
      [pretrained.md, evaluate.md, predict.md, explain.md, report.md, fine-tuning.md, export.md]
  - Studies: [sweeps.md, baselines.md, tasks.md, equivariance.md, results.md, speed.md]
  - Reference: [api.md, architecture.md, libraries.md]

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
