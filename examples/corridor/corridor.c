/* The smallest useful simulator: each agent walks along a corridor, looking for the exit at its right end.
 *
 *     cc -O2 -I "$(gym-exec sim include)" corridor.c -o corridor
 *     gym-exec sim check -- ./corridor
 */
#include "gym_exec_sim.h"

enum { LENGTH = 10, MAX_STEPS = 50, LEFT = 0, RIGHT = 1 };

typedef struct { uint64_t random; int cell, steps; } walker;

int main(void) {
    /* 1. Connect, declare the spaces, and take as many agents as the trainer asks for. */
    gx_sim sim;
    gx_connect(&sim);
    int position = gx_box(&sim, GX_OBSERVATION, "", GX_FLOAT32, 1, 0.0, 1.0);
    int move = gx_discrete(&sim, GX_ACTION, "", 2);
    if (!gx_start(&sim, sim.n_agents)) return gx_close(&sim);

    walker *walkers = (walker *)calloc(sim.n_agents, sizeof(walker));
    if (!walkers) gx_fail(&sim, "out of memory");

    /* 2. Each turn says, for each agent, whether to reset it, step it or leave it alone. */
    while (gx_next(&sim)) {
        for (uint32_t i = 0; i < sim.n_agents; i++) {
            walker *w = &walkers[i];
            if (sim.todo[i] == GX_RESET) {
                if (sim.seeded[i]) w->random = sim.seed[i];
                w->random = w->random * 6364136223846793005u + 1442695040888963407u;
                w->cell = (int)((w->random >> 33) % (LENGTH / 2));
                w->steps = 0;
            } else if (sim.todo[i] == GX_STEP) {
                int64_t action = *(int64_t *)gx_data(&sim, move, i);
                if (action == RIGHT && w->cell < LENGTH) w->cell++;
                if (action == LEFT && w->cell > 0) w->cell--;
                w->steps++;
                sim.reward[i] = -1.0;
                sim.terminated[i] = w->cell == LENGTH;
                sim.truncated[i] = w->steps >= MAX_STEPS;
            }
            *(float *)gx_data(&sim, position, i) = (float)w->cell / (float)LENGTH;
        }
    }

    /* 3. The trainer has left. */
    free(walkers);
    return gx_close(&sim);
}
