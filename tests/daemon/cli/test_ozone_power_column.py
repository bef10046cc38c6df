import json

from drivers.sim.generator import steady_table


def test_a_sweep_whose_power_became_an_input_is_told_to_name_it(prognosd, tmp_path):
    table = steady_table(1500, 0)
    rows = [table, *zip(*table.values(), strict=True)]
    (tmp_path / "sweep.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    train = ("ozone", "train", tmp_path / "sweep.csv", "--target", "concentration", "--library", tmp_path / "gen1")

    unnamed = json.loads(prognosd(*train, "--json")[1])
    assert "advice" not in unnamed["fit_for"] and "name it with --power" in unnamed["findings"][-1]
    named = json.loads(prognosd(*train, "--power", "power", "--json")[1])
    assert "advice" in named["fit_for"] and not named["findings"]
