"""Reinforcement learning: sampled actions, detached targets, and losses that need not fall."""

import copy

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.distributions import Categorical, Normal
from tests.diagnose.programs import adam, compiled, fit, mlp, sound


@sound
def dqn():
    """Values, and with them the loss, grow as the target network catches up."""
    online = mlp(4, 16, 3)
    target, optimizer, losses = copy.deepcopy(online).eval(), adam(online), []
    for step in range(40):
        state = torch.randn(16, 4)
        greedy = online(state).argmax(1)
        action = torch.where(torch.rand(16) < 0.3, torch.randint(3, (16,)), greedy)
        goal = (action == 1).float() + 0.99 * target(state + 0.1).max(1).values.detach()
        loss = F.smooth_l1_loss(online(state).gather(1, action[:, None]), goal.unsqueeze(1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_value_(online.parameters(), 100)
        optimizer.step()
        losses.append(loss.item())
        if step % 5 == 4:
            target.load_state_dict(online.state_dict())
    return losses


@sound
def double_q_learning():
    online = mlp(4, 16, 3)
    target = copy.deepcopy(online)

    def loss_of():
        state, action = torch.randn(16, 4), torch.randint(3, (16, 1))
        best = online(state.roll(1, 1)).argmax(1, keepdim=True)
        goal = state[:, :1] + 0.9 * target(state.roll(1, 1)).gather(1, best)
        return F.mse_loss(online(state).gather(1, action), goal.detach())

    return fit(online, loss_of, adam(online))


@sound
def reinforce():
    """Graphs pile up in a list over an episode, with dropout on, and each action is read with item()."""
    policy = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.3), nn.ReLU(), nn.Linear(16, 2), nn.Softmax(dim=1))
    optimizer, losses = adam(policy), []
    for length in (6, 30, 4, 12):
        log_chances, rewards = [], []
        for _ in range(length):
            choices = Categorical(policy(torch.randn(1, 4)))
            action = choices.sample()
            log_chances.append(choices.log_prob(action))
            rewards.append(1.0 + action.item())
        returns = torch.tensor(rewards).flip(0).cumsum(0).flip(0)
        returns = (returns - returns.mean()) / (returns.std() + 1e-8)
        loss = torch.cat([-chance * gain for chance, gain in zip(log_chances, returns, strict=True)]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@sound
def actor_critic():
    """The baseline leaves the graph through item(), and the critic learns from its own term."""
    body, actor, critic = mlp(4, 16, 16), nn.Linear(16, 2), nn.Linear(16, 1)
    optimizer, losses = adam(body, actor, critic), []
    for _ in range(8):
        terms = []
        for _ in range(4):
            h = body(torch.randn(4))
            choices, value = Categorical(F.softmax(actor(h), dim=-1)), critic(h)
            action = choices.sample()
            reward = float(action.item())
            terms.append(-choices.log_prob(action) * (reward - value.item()))
            terms.append(F.smooth_l1_loss(value, torch.tensor([reward])))
        optimizer.zero_grad()
        loss = torch.stack(terms).sum()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@sound
def ppo():
    actor, critic = mlp(4, 16, 3, act=nn.Tanh), mlp(4, 16, 1, act=nn.Tanh)
    nn.init.orthogonal_(actor[-1].weight, 0.01)
    optimizer, losses = adam(actor, critic, lr=3e-3), []

    @compiled
    def update(state, action, before, gain):
        now, value = Categorical(logits=actor(state)), critic(state).view(-1)
        advantage = gain - value.detach()
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = (now.log_prob(action) - before).exp()
        clipped = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        loss = -clipped.mean() + 0.5 * ((value - gain) ** 2).mean() - 0.01 * now.entropy().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss, ((ratio - 1).abs() > 0.2).float().mean()

    for _ in range(5):
        state = torch.randn(32, 4)
        with torch.no_grad():
            choices = Categorical(logits=actor(state))
            action = choices.sample()
            before = choices.log_prob(action)
        losses += [update(state, action, before, (action == 0).float())[0].item() for _ in range(4)]
    return losses


@sound
def soft_actor_critic():
    """Three optimizers. The actor's backward passes through the critic."""
    actor, critic = mlp(3, 16, 2), mlp(4, 16, 1)
    log_alpha = torch.zeros(1, requires_grad=True)
    optimizers = adam(critic), adam(actor), torch.optim.Adam([log_alpha], lr=0.01)
    losses = []

    def improve(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    for _ in range(12):
        state, taken = torch.randn(16, 3), torch.rand(16, 1) * 2 - 1
        improve(optimizers[0], F.mse_loss(critic(torch.cat([state, taken], 1)), -(taken**2)))
        mean, log_spread = actor(state).chunk(2, 1)
        choices = Normal(mean, log_spread.clamp(-5, 2).exp())
        raw = choices.rsample()
        log_chance = choices.log_prob(raw) - torch.log(1 - raw.tanh() ** 2 + 1e-6)
        value = critic(torch.cat([state, raw.tanh()], 1))
        improve(optimizers[1], (log_alpha.exp().item() * log_chance - value).mean())
        improve(optimizers[2], -(log_alpha * (log_chance - 1).detach()).mean())
    return losses


@sound
def masked_actions():
    policy = mlp(4, 16, 5)

    def loss_of():
        state, legal = torch.randn(16, 4), torch.rand(16, 5) > 0.4
        legal[:, 0] = True
        choices = Categorical(logits=policy(state).masked_fill(~legal, float("-inf")))
        action = choices.sample()
        return -(choices.log_prob(action) * (action == 0)).mean() - 0.01 * choices.entropy().mean()

    return fit(policy, loss_of, steps=20)


@sound
def quantile_regression():
    """Every predicted quantile is compared with every sampled return."""
    model, levels = mlp(4, 16, 8), (torch.arange(8) + 0.5) / 8

    def loss_of():
        state = torch.randn(8, 4)
        gap = (state[:, :1] + torch.randn(8, 8)).unsqueeze(1) - model(state).unsqueeze(2)
        return ((levels[:, None] - (gap < 0).float()).abs() * gap.abs()).mean()

    return fit(model, loss_of)


@sound
def last_episode_cut_short():
    policy = mlp(4, 8, 2)
    optimizer, losses = adam(policy), []
    for episode in range(3):
        chosen = [policy(state).log_softmax(0)[0] for state in torch.randn(6, 4)]
        if episode == 2:
            break
        optimizer.zero_grad()
        (loss := -torch.stack(chosen).sum()).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
