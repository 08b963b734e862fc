# The manual as a site: `make docs` builds it into site/. docs/site/ has the code that generates some of its pages.
site_name: opencl-tuner
use_directory_urls: false
exclude_docs: |
  /site/*.py
  __pycache__/
hooks: [docs/site/pages.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from the network. Pygments colours the code as the site is built.
  navigation_depth: 2
extra_css: [site/manual.css]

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
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            extensions: [docs/site/docstrings.py]
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - Your kernels:
      - own-kernels.md
      - kernel-recipes.md
      - checking.md
      - ranges.md
      - objectives.md
      - own-operations.md
      - kernel-tuner.md
      - search-alone.md
  - Your programs:
      - capture.md
      - clblast.md
  - Your models:
      - whole-models.md
      - models-in-c.md
      - models.md
      - campaigns.md
  - Using the results:
      - reports.md
      - tables.md
      - tables-in-c.md
      - regressions.md
  - Other machines:
      - boards.md
      - fleet.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/kernel-arguments.md
      - reference/checks.md
      - reference/ranges.md
      - reference/kernel-tuner.md
      - reference/capture.md
      - reference/clblast.md
      - reference/whole-models.md
      - reference/models.md
      - reference/campaigns.md
      - reference/reports.md
      - reference/tables.md
      - reference/ops.md
      - reference/c.md
      - reference/comparing.md
      - reference/targets.md
      - reference/fleets.md
      - operations.md
      - model-operations.md
      - formats.md
  - Background:
      - method.md
      - benchmarks.md
      - changelog.md
      - development.md
