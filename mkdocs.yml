site_name: urfeld
site_dir: build/site
use_directory_urls: false  # so that the pages also open from a folder
strict: true

theme:
  name: mkdocs
  color_mode: auto
  highlightjs: false  # it would be fetched from outside

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - Field level:
      - The initial field known: field.md
      - The initial field free: sample.md
      - Surveys: field-surveys.md
      - The sampler's method: sample-method.md
  - Spectra:
      - The power spectrum: spectrum.md
      - The hybrid model: hybrid.md
      - Multipoles and the bispectrum: redshift-space.md
      - Scans: scan.md
      - The spectrum's method: spectrum-method.md
      - The hybrid emulator's method: hybrid-method.md
  - Tools:
      - Measuring: measure.md
      - Mocks: mocks.md
      - Devices: devices.md
      - Other tools: other-tools.md
  - Reference:
      - Python: python.md
      - File formats: formats.md
      - Conventions: conventions.md
      - The papers' equations: equations.md
      - Validation: validation.md
      - Performance: performance.md
      - Architecture: architecture.md
