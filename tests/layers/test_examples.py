from examples import deq_classifier, graph_deq


def test_the_classifier_learns_the_spirals():
    assert deq_classifier.main(steps=80) > 0.8


def test_the_graph_model_beats_the_features_alone():
    accuracy, features_alone = graph_deq.main(steps=100, nodes=300)
    assert accuracy > features_alone + 0.15
