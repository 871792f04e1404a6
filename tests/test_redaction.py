import pytest

from nodetender.redaction import redacted


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://tender:s3c@ret@db/hpc", "postgresql://tender:***@db/hpc"),
        ("run --password=s3c --fast", "run --password=*** --fast"),
        ("run --db-password s3c --fast", "run --db-password *** --fast"),
        ("run --api-key 'two words' x", "run --api-key *** x"),
        (
            "env HF_TOKEN=s3c AWS_SECRET_ACCESS_KEY=s3/c+ train",
            "env HF_TOKEN=*** AWS_SECRET_ACCESS_KEY=*** train",
        ),
        ("curl -H 'Authorization: Bearer s3c.x' url", "curl -H 'Authorization: Bearer ***' url"),
        ("GET /a?X-Amz-Signature=s3c&b=1", "GET /a?X-Amz-Signature=***&b=1"),
        ('{"access_token": "s3c", "n": 1}', '{"access_token": ***, "n": 1}'),
        ('closed: "run --token=s3c".', 'closed: "run --token=***".'),
    ],
)
def test_a_secret_is_hidden_and_the_text_around_it_stays(text, shown):
    assert redacted(text) == shown
    assert redacted(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "Job credential revoked",
        "the same token gives the same instances",
        "http://127.0.0.1:9723/why?name=a@b",
        "run --no-password --fast",
        "the check passed: keyboard found",
    ],
)
def test_talk_of_secrets_is_left_as_it_is(text):
    assert redacted(text) == text
