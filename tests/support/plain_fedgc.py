"""FedGC as the paper tells it: clients and a server that share nothing but messages."""

import numpy as np


class Client:
    def __init__(self, A, C, theta, rates):
        self.A, self.C, self.theta, self.rates = A, C, theta.copy(), rates

    def send(self, kalman_state, sensors):
        self.sensors = sensors
        self.augmented = kalman_state + self.theta @ sensors
        return kalman_state, self.augmented

    def receive(self, server_gradient, next_sensors):
        residual = next_sensors - self.C @ self.A @ self.augmented
        own = -2 * np.outer(self.A.T @ self.C.T @ residual, self.sensors)
        own += 2 * self.rates.client_ridge * self.theta
        shared = np.outer(server_gradient, self.sensors)
        self.theta = self.theta - self.rates.client * own - self.rates.coupling * shared


class Server:
    def __init__(self, diagonal_blocks, rows, rates):
        self.blocks, self.rows, self.rates = diagonal_blocks, [r.copy() for r in rows], rates

    def answer(self, messages):
        gradients = []
        for m, (A, rates) in enumerate(zip(self.blocks, self.rates, strict=True)):
            kalman_state, augmented = messages[m]
            others = np.concatenate([state for n, (state, _) in enumerate(messages) if n != m])
            residual = A @ augmented - (A @ kalman_state + self.rows[m] @ others)
            gradients.append(2 * A.T @ residual)
            gradient = -2 * np.outer(residual, others) + 2 * rates.server_ridge * self.rows[m]
            self.rows[m] = self.rows[m] - rates.server * gradient
        return gradients


def train_plainly(problems, rates, starts):
    """Every client's θ and the server's rows of Â after the last round."""
    clients = [
        Client(p.A, p.C, s.theta, r) for p, s, r in zip(problems, starts, rates, strict=True)
    ]
    server = Server([p.A for p in problems], [s.A_hat for s in starts], rates)
    sites = list(zip(clients, problems, strict=True))
    for t in problems[0].rounds:
        messages = [client.send(p.own_states[t - 1], p.sensors[t - 1]) for client, p in sites]
        for (client, p), gradient in zip(sites, server.answer(messages), strict=True):
            client.receive(gradient, p.sensors[t])
    return [client.theta for client in clients], server.rows
