site_name: pacjax
# Pages end in .html, so the built site also works from a folder.
use_directory_urls: false
hooks: [docs/hooks.py]
watch: [README.md, BUILD.md, pacjax]

nav:
  - Start: README.md
  - Installing: BUILD.md
  - Changes: CHANGELOG.md
  - Tables:
      - docs/tables.md
      - docs/validate.md
      - docs/forecasts.md
      - docs/lme4.md
      - docs/search.md
      - docs/default.md
  - JAX:
      - docs/tasks.md
      - Choosing a method: docs/methods.md
      - docs/networks.md
      - docs/composing.md
      - docs/few-shot.md
      - docs/larger-runs.md
      - docs/extending.md
  - Guarantees:
      - docs/certificates.md
      - Calibration: docs/calibration.md
      - docs/bounds.md
  - Results:
      - docs/grouped.md
      - The methods: docs/results.md
      - The papers' claims: docs/papers.md
      - MNIST: docs/mnist.md
      - Images and texts: docs/few-shot-results.md
      - Searches: docs/search-results.md
      - Guarantees: docs/certificate-results.md
      - docs/performance.md
  - Reference:
      - docs/api.md
      - docs/model-format.md
      - docs/troubleshooting.md
      - docs/glossary.md

validation:
  links:
    anchors: warn
    absolute_links: warn
    unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["docs/hooks.py:Docstrings", "docs/hooks.py:LazyNames"]
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            # Methods that only pacjax's own layers call are no part of the API.
            filters: ["!^_", "!^(all_rows|label_dates|map_per_task|noisy|own_share|parts|pooled|staged|unscaled)$"]
            heading_level: 3
            line_length: 88
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
