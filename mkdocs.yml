site_name: pacjax
# Pages end in .html, so the built site also works from a folder.
use_directory_urls: false
hooks: [docs/hooks.py]
watch: [README.md, BUILD.md, pacjax]

nav:
  - Start: README.md
  - Installing: BUILD.md
  - Changes: CHANGELOG.md
  - Using it:
      - docs/tables.md
      - docs/validate.md
      - docs/forecasts.md
      - docs/sklearn.md
      - docs/search.md
      - docs/tasks.md
      - docs/default.md
      - Choosing a method: docs/methods.md
      - Few-shot classification: docs/few-shot.md
      - docs/encoders.md
      - docs/evaluation.md
      - docs/certificates.md
      - docs/calibration.md
      - docs/model-format.md
      - docs/troubleshooting.md
  - Larger runs:
      - docs/composing.md
      - docs/networks.md
      - docs/devices.md
      - docs/checkpoints.md
      - docs/sweeps.md
  - Results:
      - Real tables: docs/grouped.md
      - Searches: docs/search-results.md
      - The papers' claims: docs/papers.md
      - Regression: docs/results.md
      - Task size: docs/task-size.md
      - MNIST: docs/mnist.md
      - Images: docs/images.md
      - Text: docs/text.md
      - docs/performance.md
  - Reference:
      - docs/api.md
      - docs/bounds.md
      - Errata: docs/errata.md
      - docs/architecture.md
      - docs/new-learner.md
      - docs/base-learner.md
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
