site_name: distgen
site_description: Fix the context length, move the source, and see what breaks.
strict: true
use_directory_urls: false # so that site/index.html opens without a server
hooks: [tools/site_hooks.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to the dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to the light mode}
extra_css: [style.css]
extra_javascript: [search.js, tables.js]
plugins:
  - search:
      separator: '[\s\-.,=/|]+' # A setting is then found by its last part too.
      pipeline: [trimmer] # The default would drop common words, such as those of --out and --over.
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            docstring_section_style: list
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
validation: {omitted_files: warn, unrecognized_links: warn, absolute_links: warn, anchors: warn}
nav:
  - Start: index.md
  - For an LLM:
      - guides/variants.md
      - Test an agent: guides/agents.md
      - guides/servers.md
      - guides/locate.md
      - guides/probe.md
      - guides/explain.md
      - guides/tune.md
      - guides/own-trainer.md
      - guides/records.md
      - guides/repository.md
      - guides/compare.md
      - guides/ci.md
  - For research:
      - guides/encoding.md
      - guides/language.md
      - guides/task.md
      - guides/studies.md
      - guides/models.md
  - For both:
      - guides/hub.md
      - guides/scaling.md
  - Ideas:
      - ideas/words.md
      - ideas/distance.md
      - ideas/verdicts.md
      - ideas/tasks.md
      - ideas/records.md
      - ideas/scoring.md
      - ideas/folders.md
  - Findings:
      - experiments/README.md
      - Small models:
          - experiments/leaderboard/README.md
          - experiments/test-time/README.md
          - experiments/latest-value/README.md
          - experiments/language/README.md
          - experiments/paper/README.md
          - experiments/length/README.md
      - Pretrained models:
          - experiments/serving/README.md
          - experiments/real-text/README.md
          - experiments/agents/README.md
          - experiments/explain/README.md
          - experiments/tune/README.md
          - experiments/repair/README.md
          - experiments/repair-text/README.md
          - experiments/repair-code/README.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/choices.md
      - reference/columns.md
      - reference/python.md
  - The project:
      - speed.md
      - architecture.md
      - CHANGELOG.md
