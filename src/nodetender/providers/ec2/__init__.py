"""Amazon EC2, through boto3. docs/ec2.md says how it behaves and what it needs."""
