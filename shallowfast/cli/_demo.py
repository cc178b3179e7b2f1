import time

import shallowfast as sf


def demo() -> None:
    """Train and evaluate a PCANet on handwritten digits."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    X_train, X_test, y_train, y_test = train_test_split(
        digits.images, digits.target, test_size=0.5, stratify=digits.target, random_state=0
    )
    model = sf.ShallowClassifier(sf.PCANet(n_filters=(8, 6), filter_size=3, block_size=4))
    start = time.perf_counter()
    model.fit(X_train, y_train)
    trained = time.perf_counter()
    predicted = model.predict(X_test)
    rate = len(X_test) / (time.perf_counter() - trained)
    print(f"Trained on {len(X_train)} digits of 8x8 pixels in {trained - start:.2f} s")
    print(f"Accuracy: {(predicted == y_test).mean():.1%} on {len(X_test)} others")
    print(f"Throughput: {rate:,.0f} images per second")
    print(f"Instruction set: {sf.instruction_set()}")
