# The oldest and the newest Python on each system. Linux runs the whole suite, and the others its portable part.
name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    defaults:
      run:
        shell: bash
    steps:
      - name: Keep the line endings of stored files
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install torch without CUDA
        if: runner.os == 'Linux'
        run: python -m pip install --no-deps --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
      - name: Install
        run: |
          python -m pip install --constraint constraints.txt --editable '.[dbn,onnx]' \
            hatchling hypothesis psutil pytest pytest-timeout pytest-xdist
          tools/engine-pythons
      - name: Run every test that starts no Ray cluster
        if: runner.os == 'Linux'
        run: python -m pytest --numprocesses 2 --dist loadfile -m 'not ray'
      - name: Run the portable tests
        if: runner.os != 'Linux'
        env:
          CC: gcc
          CXX: g++
        run: python -m pytest @tests/portable.txt

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint
