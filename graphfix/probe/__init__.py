"""The probe suite: small forms on which a toolchain is measured against its profile."""
