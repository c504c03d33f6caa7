"""AMD Instinct cards, read from the files of the kernel's driver amdgpu. No library of AMD's is needed."""
