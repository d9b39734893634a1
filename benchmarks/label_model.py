"""Retrains the label model that ships in the package, from the labelled corpora."""

import bulksift
from benchmarks.corpora import TRAINING_CORPORA, prepare_training_corpus
from benchmarks.measure import print_table
from bulksift.models.learn.label_model import SHIPPED_LABEL_MODEL

if __name__ == "__main__":
    rows = bulksift.train_label_model(map(prepare_training_corpus, TRAINING_CORPORA), SHIPPED_LABEL_MODEL)
    print_table(
        "Training data",
        ("", "Messages", "Labelled bulk", "Labelled personal"),
        [
            (name, row["messages"], row["bulk"], row["personal"])
            for name, row in zip(TRAINING_CORPORA, rows, strict=True)
        ],
    )
