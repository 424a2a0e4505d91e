import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    setupFiles: ['test/support/seed.ts'],
    // These only end a test that hangs. No test depends on speed.
    testTimeout: 240_000,
    hookTimeout: 120_000,
    maxWorkers: 4,
  },
});
