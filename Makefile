PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

# Train on generated scenes, score on unseen ones, and map a larger scene. Each call makes a new folder.
demo: .venv/run.stamp
	@set -e; out=runs/demo-$$(date +%Y%m%d-%H%M%S); set -x; \
	$(BIN)/python detection/train.py --config configs/demo/detection.yaml --out $$out; \
	$(BIN)/python detection/evaluate.py --checkpoint $$out/best.pt --data generated:240 --split test --out $$out/test; \
	$(BIN)/overflight generate $$out/scene.tif --width 1600 --height 1200; \
	$(BIN)/python detection/predict.py --checkpoint $$out/best.pt --input $$out/scene.tif --out $$out/scene.gpkg --overlays; \
	set +x; printf '\nReport:  %s\nMap:     %s\nPicture: %s\n' $$out/test/report.html $$out/scene.gpkg $$out/overlays/scene.jpg

test: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

.venv/run.stamp: pyproject.toml requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

.venv/test.stamp: .venv/run.stamp
	$(BIN)/python -m pip install --quiet -e ".[test]"
	touch $@
