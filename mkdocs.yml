# `make docs` builds the site. tools/site_pages.py gathers its pages, which keep their paths in the repository.
site_name: gym_exec
use_directory_urls: false
strict: true
hooks: [tools/site_pages.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # it would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the anchors of a git host

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false, warn_missing_args: false}
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

not_in_nav: |
  *.source.md

nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/bars.md
      - docs/tutorials/sb3-script.md
      - docs/tutorials/own-agent.md
      - docs/tutorials/simulator.md
      - docs/tutorials/order-book.md
      - docs/glossary.md
  - Working orders:
      - docs/exec-order.md
      - docs/exec-book.md
      - docs/training.md
      - docs/evaluation.md
      - docs/scripts.md
      - docs/extending.md
      - docs/experiments.md
      - docs/desk.md
      - docs/live.md
  - Data:
      - docs/reading-files.md
      - docs/data.md
      - docs/qlib.md
      - docs/book-data.md
      - docs/store-format.md
  - For any env:
      - wrappers/README.md
      - callbacks/README.md
      - docs/resilience.md
      - docs/amp.md
      - docs/other-libraries.md
      - docs/snapshot-format.md
  - Simulators:
      - docs/external-sim.md
      - docs/c-header.md
      - examples/order_book/README.md
      - docs/sim-protocol.md
      - docs/unreal.md
  - The project:
      - docs/benchmarks.md
      - docs/platforms.md
      - docs/architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
